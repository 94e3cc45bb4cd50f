from types import SimpleNamespace

import pytest

from workers.admission import choose, expected_load
from workers.limits import MB, Limits

NEEDS = {"s": 500, "L": 3000, "H": 9000}
"""Small, large and huge."""


@pytest.mark.parametrize(
    ("running", "queued", "slots", "memory_mb", "started"),
    [
        ("", "LLLs", 2, 99_000, "Ls"),
        ("", "LLLLss", 4, 99_000, "LLLs"),
        ("", "Ls", 1, 99_000, "L"),
        ("", "LLLsss", 8, 7000, "LLss"),
        ("", "sssss", 8, 1600, "sss"),
        ("", "HHss", 4, 4000, "Hs"),
        ("L", "HLs", 4, 8000, "s"),  # Another large one would keep the huge one waiting for ever,
        ("ss", "Hs", 4, 8000, ""),  # and so would more small ones.
        ("s", "Hs", 4, 8000, "H"),
    ],
)
def test_jobs_start_while_they_fit_and_leave_a_slot_for_small_ones(running, queued, slots, memory_mb, started):
    def job(kind):
        return SimpleNamespace(id=kind, is_large=kind != "s", expected_mb=NEEDS[kind])

    def next_job(small_only):
        return next((job(kind) for kind in waiting if kind == "s" or not small_only), None)

    waiting, chosen = list(queued), ""
    while kind := choose(list(map(job, running + chosen)), slots, memory_mb, next_job):
        waiting.remove(kind)
        chosen += kind
    assert chosen == started


def test_a_language_model_or_a_long_evaluation_is_large_and_a_detector_is_not():
    def load(model_mb, evaluation_mb=0):
        return expected_load(model_mb * MB, evaluation_mb * MB, Limits())

    assert [x["is_large"] for x in (load(11), load(11, 800), load(540))] == [False, True, True]
    assert load(540)["expected_mb"] >= 4000 and 8192 <= load(2500)["expected_mb"] <= Limits().max_job_memory_mb
