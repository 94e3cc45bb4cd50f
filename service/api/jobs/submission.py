"""Turns an upload into a model or a job. Each is recorded in one transaction, after its files are safe."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from fastapi import HTTPException
from sqlalchemy import Connection, insert, select

from compiler.options import CompileOptions, parse_options
from service.api.accounts import quotas
from service.api.accounts.tokens import User
from service.api.context import Context
from service.api.jobs.lookup import find, new_id
from service.api.jobs.search import folded
from service.api.jobs.uploads import Form, FormField
from service.api.jobs.views import present
from service.schemas import Job
from workers.admission import expected_load
from workers.store import cache
from workers.store.attachments import Role, attach, attached, joint_digest
from workers.store.database import Now, upsert
from workers.store.files import Blob, LocalBlob
from workers.store.history import Record, change
from workers.store.tables import jobs, models

SERVICE_DEFAULTS = {"dump_ir": True, "dump_asm": True, "export_quant_scheme": True}

MODEL_FIELDS = {"model": FormField("file", "An ONNX or TFLite model.")}
JOB_FIELDS = MODEL_FIELDS | {
    "model_id": FormField("text", "In place of `model`: one that is already uploaded."),
    "calibration": FormField("files", "Images, WAV, `.npz`, `.npy`, `.bin`, or zips of them. The extension counts."),
    "calibration_from": FormField("text", "A job whose calibration files to use, before any that are uploaded."),
    "evaluation": FormField(
        "files",
        "A data set to score the kmodel on: a zip, or files whose names keep their folders.",
        keeps_folders=True,
    ),
    "evaluation_from": FormField("text", "A job whose evaluation files to use, if none are uploaded."),
    "options": FormField("text", "A JSON object; `/v1/capabilities` has its schema."),
    "quant_scheme": FormField("file", "Ranges and types to use in place of calibration."),
    "quant_scheme_from": FormField("text", "A job whose uploaded quant scheme to use, if none is uploaded."),
    "original": FormField("text", "The job that this one compiles again. By default, the one that it borrows from."),
}
_ORIGINALS = "original", "calibration_from", "quant_scheme_from", "evaluation_from"


def add_model(server: Context, user: User, model: LocalBlob, summary: dict[str, Any]) -> Record:
    with server.store.adding([model]), server.engine.begin() as db:
        quotas.lock_account(db, user)
        row = _record_model(db, user, model, standalone=True, summary=summary, compiler=cache.compiler_build())
        quotas.check_storage(db, user, server.settings)
        return row


def refuse_early(server: Context, user: User, idempotency_key: str | None) -> None:
    """Spares a user who is over a quota the upload. A retry of an accepted job is never refused."""
    with server.engine.connect() as db:
        if not _earlier_job(db, user, idempotency_key):
            quotas.check_queue(db, user, server.settings, adding=1)
            quotas.check_storage(db, user, server.settings)


def add_job(server: Context, user: User, form: Form, idempotency_key: str | None) -> Job:
    options = _options(form)
    if ("model" in form.files) == bool(form.text("model_id")):
        raise HTTPException(422, 'Give either "model" (a file) or "model_id", and not both.')
    request_digest = _request_digest(form, options)
    with server.engine.connect() as db:
        # Before anything is looked up: what the first try borrowed may have been deleted since.
        if (earlier := _earlier_job(db, user, idempotency_key)) and earlier.request_digest == request_digest:
            return present(db, [earlier])[0]
        model, data = _given(db, user, form)
    key = cache.content_key(user.name, model, data, options, server.settings.cost_server_url)
    original = next(filter(None, map(form.text, _ORIGINALS)), None)
    row = {
        "id": (job_id := new_id()),
        "owner": user.name,
        "model_name": model.name,
        "search_name": folded(model.name),
        "digests": {"model": model.digest} | {role: joint_digest(blobs) for role, blobs in data.items() if blobs},
        "original": original,
        "options": options.model_dump(mode="json", exclude_unset=True),
        "calibration_files": len(data["calibration"]),
        "evaluation_files": len(data["evaluation"]),
        "has_quant_scheme": bool(data["scheme"]),
        "content_key": key,
        "idempotency_key": idempotency_key,
        "request_digest": request_digest,
        **expected_load(model.size, sum(blob.size for blob in data["evaluation"]), server.settings),
    }
    with server.store.adding(blob for group in form.files.values() for blob in group):
        source = cache.find_source(server.engine, server.store, key)
        with server.engine.begin() as db:
            quotas.lock_account(db, user)
            if earlier := _earlier_job(db, user, idempotency_key):
                if not _is_retry(earlier, row):
                    raise HTTPException(422, f"That Idempotency-Key belongs to a different request, job {earlier.id}.")
                return present(db, [earlier])[0]
            _given(db, user, form, keep=True)
            if original:
                find(db, user, jobs, original, keep=True)
            db.execute(insert(jobs).values(created_at=Now()), row | {"model_id": _record_model(db, user, model).id})
            attach(db, job_id, data)
            server.webhooks.owe(db, job_id)
            [job] = change(db, jobs.c.id == job_id)
            quotas.check_queue(db, user, server.settings)
            quotas.check_storage(db, user, server.settings)
            return present(db, [cache.reuse(db, source, jobs.c.id == job_id) or job])[0]


def _given(db: Connection, user: User, form: Form, keep: bool = False) -> tuple[Blob, dict[Role, Sequence[Blob]]]:
    """The model and data, uploaded or borrowed. With `keep`, nobody can delete them until this transaction ends."""

    def borrowed(field: str, role: Role) -> list[Blob]:
        return attached(db, find(db, user, jobs, job_id, keep).id, role) if (job_id := form.text(field)) else []

    model: Blob
    if "model" in form.files:
        [model] = form.files["model"]
    else:
        row = find(db, user, models, form.text("model_id"), keep)
        model = Blob(row.name, row.digest, row.size)
    return model, {
        "calibration": [*borrowed("calibration_from", "calibration"), *form.files.get("calibration", ())],
        "scheme": form.files.get("quant_scheme") or borrowed("quant_scheme_from", "scheme"),
        "evaluation": form.files.get("evaluation") or borrowed("evaluation_from", "evaluation"),
    }


def _request_digest(form: Form, options: CompileOptions) -> str:
    files = {field: [(blob.name, blob.digest) for blob in blobs] for field, blobs in form.files.items()}
    texts = {field: text for field in form.texts if field != "options" and (text := form.text(field))}
    parts = [files, texts, options.model_dump(mode="json", exclude_unset=True)]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def _is_retry(earlier: Record, row: dict[str, Any]) -> bool:
    """An upgrade changes content keys, and a job from the first release has no digest of its request."""
    if earlier.request_digest is None:
        return (earlier.digests, earlier.options) == (row["digests"], row["options"])
    return earlier.request_digest == row["request_digest"] or earlier.content_key == row["content_key"]


def _options(form: Form) -> CompileOptions:
    given = parse_options(form.texts["options"] if form.text("options") else {})
    return parse_options(SERVICE_DEFAULTS | given.model_dump(exclude_unset=True))


def _earlier_job(db: Connection, user: User, idempotency_key: str | None) -> Record | None:
    if idempotency_key is None:
        return None
    return db.execute(select(jobs).where(jobs.c.owner == user.name, jobs.c.idempotency_key == idempotency_key)).first()


def _record_model(db: Connection, user: User, model: Blob, **known: Any) -> Record:
    """The same file from the same user is the same model."""
    content = {"owner": user.name, "digest": model.digest, "name": model.name}
    first = {"id": new_id(), "size": model.size, "standalone": False, "created_at": Now(), "used_at": Now()}
    new = upsert(db, models).values(content | first | known)
    either = new.on_conflict_do_update(index_elements=list(content), set_={"used_at": Now()} | known)
    return db.execute(either.returning(models)).one()
