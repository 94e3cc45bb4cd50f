import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select, update

from tests.job_rows import add_jobs
from workers.store import retention
from workers.store.attachments import attach
from workers.store.files import FileStore, LocalBlob
from workers.store.tables import files, jobs


@pytest.fixture
def store(settings, engine):
    return FileStore(settings, engine)


def blob(folder, content):
    (folder / "content").write_bytes(content)
    return LocalBlob.of(folder / "content")


def keep(engine, store, job_id, content):
    with store.scratch() as folder, store.adding([new := blob(folder, content)]), engine.begin() as db:
        attach(db, job_id, {"dump": [new]})
    return new.digest


def is_gone(store, digest):
    try:
        store.read(digest)
    except FileNotFoundError:
        return True
    return False


@pytest.mark.parametrize("size", [0, 20 << 20])
def test_a_file_comes_back_unchanged_by_every_way_of_reading(engine, store, tmp_path, size):
    content = random.Random(0).randbytes(size)
    digest = keep(engine, store, *add_jobs(engine, "ann"), content)
    store.fetch({"1/copy": digest}, tmp_path)
    with store.open(digest) as file:
        assert file.read() == store.read(digest) == (tmp_path / "1/copy").read_bytes() == content
    store.ping()


def test_a_file_is_safe_while_pinned_and_goes_if_its_writer_gives_up(store, tmp_path):
    new = blob(tmp_path, b"content")
    with pytest.raises(KeyError), store.adding([new]):
        store.collect()
        assert store.read(new.digest) == b"content"
        raise KeyError
    assert is_gone(store, new.digest)


def test_removal_never_takes_a_file_that_another_job_is_just_adding(engine, store):
    def churn(job_ids):
        for job_id in job_ids:
            digest = keep(engine, store, job_id, b"shared")
            assert store.read(digest) == b"shared"
            retention.remove_jobs(engine, store, [job_id])
        return digest

    with ThreadPoolExecutor(3) as pool:
        digests = list(pool.map(churn, [add_jobs(engine, "ann", 12) for _ in range(3)]))
    store.collect()
    assert is_gone(store, digests[0])


def test_expiry_takes_only_what_is_old_finished_and_unshared(settings, engine, store):
    long_ago = time.time() - 31 * 86400
    old = add_jobs(engine, "ann", 2, status="succeeded", finished_at=long_ago)
    [recent] = add_jobs(engine, "ann", status="succeeded", finished_at=time.time())
    [waiting] = add_jobs(engine, "ann", created_at=long_ago)
    own, shared = keep(engine, store, old[0], b"own"), keep(engine, store, old[1], b"shared")
    keep(engine, store, waiting, b"shared")
    with engine.begin() as db:
        db.execute(update(files).values(pins=1, pinned_at=long_ago))  # As a killed writer leaves them.
    with store.scratch() as abandoned, store.scratch() as in_use:
        os.utime(abandoned, (long_ago, long_ago))
        retention.expire(engine, store, settings)
        assert (abandoned.exists(), in_use.exists()) == (False, True)
    with engine.connect() as db:
        assert set(db.scalars(select(jobs.c.id))) == {recent, waiting}
    assert is_gone(store, own) and store.read(shared) == b"shared"
