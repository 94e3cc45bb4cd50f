import os
import random
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from sqlalchemy import select, update

from tests.backends import S3, Relay, shared
from tests.job_rows import add_jobs
from tests.servers import eventually
from workers import outages
from workers.settings import Settings
from workers.store import retention
from workers.store.attachments import attach
from workers.store.database import open_database
from workers.store.files import FileStore, LocalBlob
from workers.store.storage import FileLost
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
    return new


def is_gone(store, kept):
    try:
        store.read(kept)
    except FileLost:
        return True
    return False


@pytest.mark.parametrize("size", [0, 20 << 20])
def test_a_file_comes_back_unchanged_by_every_way_of_reading(engine, store, tmp_path, size):
    content = random.Random(0).randbytes(size)
    kept = keep(engine, store, *add_jobs(engine, "ann"), content)
    store.fetch({"1/copy": kept}, tmp_path)
    assert store.read(kept) == (tmp_path / "1/copy").read_bytes() == content
    assert store.holds([kept])
    store.storage.prove()


@pytest.mark.parametrize("damaged", [b"", b"cont", b"CONTENT"])
def test_a_damaged_file_is_never_given_out_and_the_next_copy_mends_it(engine, store, tmp_path, damaged):
    first, second = add_jobs(engine, "ann", 2)
    kept = keep(engine, store, first, b"content")
    store.storage.write(kept.digest, blob(tmp_path, damaged).path)
    assert is_gone(store, kept)
    assert store.read(keep(engine, store, second, b"content")) == b"content"


def test_a_folder_that_is_unmounted_or_hangs_is_away_and_has_lost_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(outages, "PING_SECONDS", 1)
    engine = open_database(settings := Settings(data_dir=tmp_path))
    store, root, mount = FileStore(settings, engine), tmp_path / "files", tmp_path / "mount"
    first, second = add_jobs(engine, "ann", 2)
    kept = keep(engine, store, first, b"content")
    root.rename(mount)
    root.mkdir()
    for call in (lambda: store.read(kept), lambda: keep(engine, store, second, b"more")):
        with pytest.raises(outages.Away):
            call()
    assert not list(root.iterdir())
    os.mkfifo(pipe := root / ".kpuforge")  # Opening it blocks, as on a network disk whose server has gone.
    with pytest.raises(outages.Away, match="silent"):
        store.read(kept)
    pipe.open("wb").close()
    shutil.rmtree(root)
    mount.rename(root)

    def read():
        with suppress(outages.Away):
            return store.read(kept)

    assert eventually(read) == b"content"


def test_a_file_is_safe_while_pinned_and_goes_if_its_writer_gives_up(store, tmp_path):
    new = blob(tmp_path, b"content")
    with pytest.raises(KeyError), store.adding([new]):
        store.collect()
        assert store.read(new) == b"content"
        raise KeyError
    assert is_gone(store, new)


def test_removal_never_takes_a_file_that_another_job_is_just_adding(engine, store):
    def churn(job_ids):
        for job_id in job_ids:
            kept = keep(engine, store, job_id, b"shared")
            assert store.read(kept) == b"shared"
            retention.remove_jobs(engine, store, [job_id])
        return kept

    with ThreadPoolExecutor(3) as pool:
        kept = list(pool.map(churn, [add_jobs(engine, "ann", 12) for _ in range(3)]))
    store.collect()
    assert is_gone(store, kept[0])


def test_expiry_takes_only_what_is_old_finished_and_unshared(settings, engine, store):
    long_ago = time.time() - 31 * 86400
    old = add_jobs(engine, "ann", 2, status="succeeded", finished_at=long_ago)
    [recent] = add_jobs(engine, "ann", status="succeeded", finished_at=time.time())
    [waiting] = add_jobs(engine, "ann", created_at=long_ago)
    own, common = keep(engine, store, old[0], b"own"), keep(engine, store, old[1], b"shared")
    keep(engine, store, waiting, b"shared")
    with engine.begin() as db:
        db.execute(update(files).values(pins=1, pinned_at=long_ago))  # As a killed writer leaves them.
    with store.scratch() as abandoned, store.scratch() as in_use:
        os.utime(abandoned, (long_ago, long_ago))
        retention.expire(engine, store, settings)
        assert (abandoned.exists(), in_use.exists()) == (False, True)
    with engine.connect() as db:
        assert set(db.scalars(select(jobs.c.id))) == {recent, waiting}
    assert is_gone(store, own) and store.read(common) == b"shared"


def test_a_read_from_s3_goes_on_where_its_connection_broke(tmp_path, monkeypatch):
    relay, content = Relay(shared(S3)), random.Random(0).randbytes(30 << 20)
    for name, value in shared(S3).env.items():
        monkeypatch.setenv(name, relay.instead_of(value))
    engine = open_database(settings := Settings(data_dir=tmp_path, storage_url=shared(S3).new_url()))
    store = FileStore(settings, engine)
    chunks = store.chunks(keep(engine, store, *add_jobs(engine, "ann"), content))
    first = next(chunks)
    relay.kill(), relay.start()
    assert first + b"".join(chunks) == content
    relay.kill()
