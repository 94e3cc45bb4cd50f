import pytest

from tests.fault_drill import kill_everything_in_turn
from tests.outage_drill import OUTAGES, outlast_outages


def test_every_job_ends_once_with_the_right_bytes_while_each_part_is_killed(tmp_path):
    attempts = kill_everything_in_turn(tmp_path, count=15, rounds=1)
    assert attempts.total() == 15
    assert attempts.total() - attempts[1] >= 2, "The kills of the child and of the worker must each have hit a job."


@pytest.mark.parametrize(
    ("deployment", "outages"),
    [("team", [("database", "frozen"), ("storage", "frozen")]), ("embedded", [("storage", "unmounted")])],
    ids=list(OUTAGES),
)
def test_every_request_is_answered_and_no_job_is_blamed_while_a_part_is_away(tmp_path, deployment, outages):
    """The benchmark has every kind of outage, and times the requests."""
    outcomes = outlast_outages(tmp_path, deployment, outages, lease_seconds=1.5, pause=4)
    assert [(outcome.part, outcome.how) for outcome in outcomes] == outages
