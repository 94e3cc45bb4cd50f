"""Puts the routes, the web page and the middleware together."""

from __future__ import annotations

from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.routing import compile_path

from compiler.options import PRESETS_FILE
from service.api.accounts.access import authenticate
from service.api.context import Context
from service.api.metrics import Metrics
from service.api.middleware import Envelope
from service.api.problems import documented, explain
from service.api.routes import about, answers, health, jobs, models, results
from service.schemas import JobEvent, Problem


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        schema = super().openapi()
        for model in (Problem, JobEvent):  # No route returns these as plain JSON, so FastAPI does not meet them.
            described = model.model_json_schema(ref_template="#/components/schemas/{model}")
            described.pop("$defs", None)
            schema["components"]["schemas"][model.__name__] = described
        return schema


def _wrong_method(request: Request, _: Exception) -> Response:
    """The router's own `Allow` names only the first route that has the path."""
    paths = request.app.openapi()["paths"].items()
    methods = next((methods for path, methods in paths if compile_path(path)[0].match(request.scope["path"])), ["get"])
    allowed = ", ".join(methods).upper()
    return explain(HTTPException(405, f"This path takes {allowed}.", {"Allow": allowed}))


def create_app(context: Context) -> FastAPI:
    app = _Api(
        title="kpuforge",
        summary="Compiles ONNX and TFLite models for the Kendryte K230.",
        version=version("kpuforge"),
        # FastAPI's two documentation pages load their scripts from another site.
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.context = context
    app.state.metrics = Metrics(context.engine)
    for resource in (jobs, results, answers, models, about):
        guarded = documented(401, 403, 422, 429, 503)
        app.include_router(resource.router, dependencies=[Depends(authenticate)], responses=guarded)
    app.include_router(health.router)
    app.add_route("/presets.json", lambda _: FileResponse(PRESETS_FILE))
    # As the fallback and not a mount, which would also claim the API's paths for methods that they lack.
    app.router.default = StaticFiles(directory=Path(__file__).parents[1] / "web", html=True, check_dir=False)
    for kind in (HTTPException, RequestValidationError):
        app.add_exception_handler(kind, lambda _, error: explain(error))
    app.add_exception_handler(405, _wrong_method)
    app.add_middleware(Envelope, metrics=app.state.metrics)
    if origins := context.settings.allowed_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_private_network=True,  # Chrome asks this before a public site may call a local server.
            allow_methods=["GET", "POST", "DELETE"],
            allow_headers=["Authorization", "Idempotency-Key", "Last-Event-ID", "Cache-Control"],
            expose_headers=["Location", "Retry-After", "Content-Disposition", "ETag"],
        )
    return app
