from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import select

from tests.job_rows import add_jobs
from workers.store import leases
from workers.store.history import change
from workers.store.tables import jobs


def claim(engine, seconds):
    while waiting := leases.next_in_turn(engine):
        if job := leases.claim(engine, waiting.id, seconds):
            return job
    return None


def succeed(engine, job):
    with engine.begin() as db:
        return change(db, leases.held(job), status="succeeded")


def test_racing_workers_claim_each_job_once_and_one_of_identical_jobs(engine):
    distinct, twins = add_jobs(engine, "ann", 30), add_jobs(engine, "bob", 10, content_key="same")
    with ThreadPoolExecutor(6) as pool:
        claims = pool.map(lambda _: [job.id for job in iter(lambda: claim(engine, 600), None)], range(6))
    assert sorted(job for claimed in claims for job in claimed) == sorted([*distinct, twins[0]])


def test_users_take_turns_and_each_ones_jobs_keep_their_order(engine):
    ann, bob, cy = add_jobs(engine, "ann", 100), add_jobs(engine, "bob", 2), add_jobs(engine, "cy", 1)
    order = []
    for _ in range(7):
        order += [job.id for job in succeed(engine, claim(engine, 600))]
    assert order == [ann[0], bob[0], cy[0], ann[1], bob[1], ann[2], ann[3]]


def test_a_worker_that_comes_back_late_cannot_end_the_job(engine):
    add_jobs(engine, "ann")
    late = claim(engine, -1)
    leases.sweep(engine)
    current = claim(engine, -1)
    with engine.begin() as db:
        leases.renew(db, current, 600)
    leases.sweep(engine)
    assert not succeed(engine, late)
    assert succeed(engine, current) and not succeed(engine, current)


def test_a_job_that_takes_down_worker_after_worker_is_failed(engine):
    add_jobs(engine, "ann")
    for _ in range(5):
        assert claim(engine, -1)
        leases.sweep(engine)
    with engine.connect() as db:
        job = db.execute(select(jobs)).one()
    assert (job.status, job.error["kind"]) == ("failed", "crash")


def test_a_lease_that_lapses_through_an_outage_does_not_count_against_the_job(engine):
    add_jobs(engine, "ann")
    for _ in range(5):
        claim(engine, -1)
        leases.sweep(engine, blame=False)
        cut_off = claim(engine, -1)
        leases.sweep(engine)
        with engine.begin() as db:
            leases.forgive(db, cut_off)
    assert claim(engine, 600).lost_leases == 0
