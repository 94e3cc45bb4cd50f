"""Puts jobs straight into a database, for tests and benchmarks of what reads them."""

import secrets
import time

from sqlalchemy import insert

from workers.store.database import upsert
from workers.store.tables import files, jobs, models, users


def add_jobs(engine, owner, count=1, **values):
    """Their ids, oldest first. They share a model, which has no file."""
    now, model = time.time(), secrets.token_hex(12)
    ids = [secrets.token_hex(12) for _ in range(count)]
    job = {"owner": owner, "model_id": model, "model_name": "m.onnx", "options": {}, "created_at": now}
    with engine.begin() as db:
        db.execute(upsert(db, users).values(name=owner).on_conflict_do_nothing())
        db.execute(insert(files).values(digest=model, size=0, pins=0, pinned_at=now))
        described = {"name": "m.onnx", "size": 0, "standalone": False, "created_at": now, "used_at": now}
        db.execute(insert(models).values(id=model, owner=owner, digest=model, **described))
        db.execute(insert(jobs), [job | {"id": job_id, "content_key": job_id} | values for job_id in ids])
    return ids
