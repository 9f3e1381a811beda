"""The application: the API, the console's files, and errors in one form."""

import asyncio
from collections.abc import Iterable
from importlib.metadata import version
from typing import Any

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from tickwork.blueprints.errors import TickworkError
from tickwork.runtime.monitoring.health import Health
from tickwork.runtime.protocols.event_stream import status_of
from tickwork.runtime.server import schemas
from tickwork.runtime.server.adapters import add_adapters
from tickwork.runtime.server.export import CONSOLE
from tickwork.runtime.server.guard import Guard, refusal, refusal_at
from tickwork.runtime.server.routes import ANSWERS, answer, api, json
from tickwork.runtime.server.service import Service

# The system's table of media types is not used, since on Windows it can call a script plain text.
MEDIA = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}


def make_app(service: Service, token: str, hosts: Iterable[str] = ()) -> ASGIApp:
    app = FastAPI(
        title="Tickwork",
        version=version("tickwork"),
        docs_url=None,  # These pages would load their scripts from other hosts.
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = service
    app.include_router(api)
    add_adapters(app, service)
    for kind in (TickworkError, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, _explain)
    files = {path.name: path for path in CONSOLE.iterdir() if path.suffix in MEDIA}

    checking: asyncio.Task[Health] | None = None

    @app.get("/healthz", responses={200: answer(schemas.Health), 503: answer(schemas.Health)})
    async def health() -> Response:
        """Says without a token whether the server can do its work."""
        # Anyone may ask, so the requests that overlap share one read of the store.
        nonlocal checking
        if checking is None or checking.done():
            checking = asyncio.create_task(service.world.health())
        found = await asyncio.shield(checking)
        if found.ok:
            return json(schemas.Health("ok"))
        return json(schemas.Health("; ".join(found.problems)), 503)

    @app.get("/metrics", include_in_schema=False)
    async def metrics(request: Request) -> Response:
        if service.prometheus is None:
            return refusal(404, "this server offers no metrics. Start it with --metrics.")
        return service.prometheus.scrape(request.headers.get("accept", ""))

    @app.get("/", include_in_schema=False)
    async def index() -> Response:
        return await console_file("index.html")

    @app.get("/console/{name}", include_in_schema=False)
    async def console_file(name: str) -> Response:
        if name not in files:
            raise HTTPException(404)
        return Response(files[name].read_bytes(), media_type=MEDIA[files[name].suffix])

    describe = app.openapi

    def document() -> dict[str, Any]:
        found = describe()
        template = "#/components/schemas/{name}"
        kinds = sorted(ANSWERS, key=lambda kind: kind.__name__)
        found["components"]["schemas"] |= msgspec.json.schema_components(
            kinds, ref_template=template
        )[1]
        return found

    app.openapi = document  # type: ignore[method-assign]
    return Guard(app, token, hosts)


async def _explain(request: Request, error: Exception) -> Response:
    path = request.url.path
    if isinstance(error, HTTPException):
        message = f"{request.method} {path}: {error.detail}. See /openapi.json."
        return refusal_at(path, error.status_code, message, error.headers)
    if isinstance(error, RequestValidationError):
        return refusal_at(path, 400, "; ".join(map(_mistake, error.errors()[:10])))
    if isinstance(error, TickworkError):
        return refusal_at(path, status_of(error), str(error))
    return refusal_at(
        path, 500, f"unexpected {type(error).__name__}. The server's log has the details."
    )


def _mistake(error: dict[str, Any]) -> str:
    source, *path = error["loc"]
    if error["type"] == "json_invalid":
        return f"the body is not JSON: {error['ctx']['error']} at character {path[0]}"
    reason = "there is no such field" if error["type"] == "extra_forbidden" else error["msg"]
    return f"{'.'.join(map(str, path))[:200] or source}: {reason}"
