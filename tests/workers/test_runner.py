import pytest

from workers.runner import share_of_cores


@pytest.mark.parametrize(
    ("cores", "load", "jobs", "threads"), [(8, 0.1, 1, 8), (8, 0.1, 4, 2), (8, 5, 1, 3), (2, 6, 1, 1), (2, 0, 4, 1)]
)
def test_a_job_gets_its_share_of_the_cores_that_are_idle(cores, load, jobs, threads):
    assert share_of_cores(cores, load, jobs) == threads
