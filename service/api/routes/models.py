"""Models that are uploaded once and compiled often."""

from __future__ import annotations

from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.concurrency import contextmanager_in_threadpool, run_in_threadpool
from sqlalchemy import update

from service.api.accounts.access import Caller
from service.api.context import Context, Server
from service.api.hang_ups import while_connected
from service.api.jobs import submission
from service.api.jobs.lookup import Cursor, PageSize, find, page
from service.api.jobs.uploads import receive_form, request_body
from service.api.problems import documented
from service.schemas import Model, ModelFile, ModelPage
from workers.store.cache import compiler_build
from workers.store.files import Blob
from workers.store.history import Record
from workers.store.retention import remove_models
from workers.store.tables import models

router = APIRouter(prefix="/v1/models", tags=["models"])


def _find_model(model_id: str, server: Server, user: Caller) -> Record:
    with server.engine.connect() as db:
        return find(db, user, models, model_id)


FoundModel = Annotated[Record, Depends(_find_model)]


@router.post(
    "",
    status_code=201,
    responses=documented(400, 413, 415, 507),
    openapi_extra=request_body(submission.MODEL_FIELDS, required=("model",)),
)
async def upload_model(request: Request, response: Response, server: Server, user: Caller) -> Model:
    """Store a model and say what is in it. The same file under the same name gets the same id."""
    async with contextmanager_in_threadpool(server.store.scratch()) as folder:
        form = await receive_form(request, submission.MODEL_FIELDS, folder, server.settings)
        if "model" not in form.files:
            raise HTTPException(422, 'The field "model" is missing. With curl, write -F model=@FILE.')
        [blob] = form.files["model"]
        summary = await while_connected(request, server.errands.summarise(user.name, blob))
        model = await run_in_threadpool(submission.add_model, server, user, blob, summary)
    response.headers["Location"] = f"{router.prefix}/{model.id}"
    return Model.model_validate(summary | _describe(model))


@router.get("")
def list_models(
    request: Request, server: Server, user: Caller, limit: PageSize = 50, cursor: Cursor = None
) -> ModelPage:
    """Your models, those uploaded with a job included; for an admin, everyone's."""
    with server.engine.connect() as db:
        rows, paging = page(db, request, models, user.sees(models), limit, cursor)
    return ModelPage(items=[ModelFile.model_validate(_describe(row)) for row in rows], **paging)


@router.get("/{model_id}", responses=documented(404, 410, 413, 507))
async def get_model(request: Request, model: FoundModel, server: Server, user: Caller) -> Model:
    """A model's inputs, outputs and unsupported ops."""
    summary = model.summary
    if model.compiler != compiler_build():  # It came with a job, or before an upgrade.
        stored = Blob(model.name, model.digest, model.size)
        summary = await while_connected(request, server.errands.summarise(user.name, stored))
        await run_in_threadpool(_remember, server, model, summary)
    return Model.model_validate(summary | _describe(model))


@router.delete("/{model_id}", status_code=204, responses=documented(404, 409))
def delete_model(model: FoundModel, server: Server) -> None:
    """Remove a model that no job uses."""
    if not remove_models(server.engine, server.store, models.c.id == model.id):
        raise HTTPException(409, "Jobs still use this model. Delete them first.")


def _describe(model: Record) -> dict[str, Any]:
    return model._asdict() | {"sha256": model.digest}


def _remember(server: Context, model: Record, summary: dict[str, Any]) -> None:
    with server.engine.begin() as db:
        db.execute(update(models).where(models.c.id == model.id).values(summary=summary, compiler=compiler_build()))
