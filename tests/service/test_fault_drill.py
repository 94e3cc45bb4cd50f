from tests.fault_drill import kill_everything_in_turn


def test_every_job_ends_once_with_the_right_bytes_while_each_part_is_killed(tmp_path):
    attempts = kill_everything_in_turn(tmp_path, count=15, rounds=1)
    assert attempts.total() == 15
    assert attempts.total() - attempts[1] >= 2, "The kills of the child and of the worker must each have hit a job."
