"""Turns an upload into a model or a job. Each is recorded in one transaction, after its files are safe."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fastapi import HTTPException
from sqlalchemy import Connection, insert, select

from compiler.options import CompileOptions, parse_options
from service.api.accounts import quotas
from service.api.accounts.tokens import User
from service.api.context import Context
from service.api.jobs.lookup import find, new_id
from service.api.jobs.uploads import Form, FormField
from workers.store import cache
from workers.store.attachments import Role, attach, attached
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
}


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


def add_job(server: Context, user: User, form: Form, idempotency_key: str | None) -> Record:
    options = _options(form)
    if ("model" in form.files) == bool(form.text("model_id")):
        raise HTTPException(422, 'Give either "model" (a file) or "model_id", and not both.')
    uploaded = [blob for group in form.files.values() for blob in group]
    with server.store.adding(uploaded), server.engine.begin() as db:
        quotas.lock_account(db, user)
        model = form.files["model"][0] if "model" in form.files else _stored_model(db, user, form.text("model_id"))
        calibration = [
            *_borrow(db, user, form.text("calibration_from"), "calibration"),
            *form.files.get("calibration", ()),
        ]
        scheme = form.files.get("quant_scheme") or _borrow(db, user, form.text("quant_scheme_from"), "scheme")
        evaluation = form.files.get("evaluation") or _borrow(db, user, form.text("evaluation_from"), "evaluation")
        data: dict[Role, Sequence[Blob]] = {"calibration": calibration, "scheme": scheme, "evaluation": evaluation}
        key = cache.content_key(user.name, model, data, options, server.settings.cost_server_url)
        if earlier := _earlier_job(db, user, idempotency_key):
            if earlier.content_key != key:
                raise HTTPException(422, f"That Idempotency-Key belongs to a different request, job {earlier.id}.")
            return earlier
        job_id = new_id()
        row = {
            "id": job_id,
            "owner": user.name,
            "model_id": _record_model(db, user, model).id,
            "model_name": model.name,
            "options": options.model_dump(mode="json", exclude_unset=True),
            "calibration_files": len(calibration),
            "has_quant_scheme": bool(scheme),
            "content_key": key,
            "idempotency_key": idempotency_key,
        }
        db.execute(insert(jobs).values(created_at=Now()), row)
        attach(db, job_id, data)
        [job] = change(db, jobs.c.id == job_id)
        quotas.check_queue(db, user, server.settings)
        quotas.check_storage(db, user, server.settings)
        return cache.reuse(db, job) or job


def _options(form: Form) -> CompileOptions:
    given = parse_options(form.texts["options"] if form.text("options") else {})
    return parse_options(SERVICE_DEFAULTS | given.model_dump(exclude_unset=True))


def _stored_model(db: Connection, user: User, model_id: str) -> Blob:
    row = find(db, user, models, model_id, keep=True)
    return Blob(row.name, row.digest, row.size)


def _borrow(db: Connection, user: User, job_id: str, role: Role) -> Sequence[Blob]:
    return attached(db, find(db, user, jobs, job_id, keep=True).id, role) if job_id else []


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
