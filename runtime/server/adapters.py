"""The routes for clients of other protocols: OpenAI's under /v1, and AG-UI."""

from collections.abc import Callable
from dataclasses import dataclass

from fastapi import FastAPI, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from tickwork.blueprints.blueprint import Blueprint
from tickwork.blueprints.library import catalog
from tickwork.blueprints.source import unknown
from tickwork.runtime.core.launching import Options
from tickwork.runtime.errors import UnknownRun
from tickwork.runtime.protocols.chat_completions import ChatCompletions, model_entry
from tickwork.runtime.server.routes import json
from tickwork.runtime.server.service import Service


def add_adapters(app: FastAPI, service: Service) -> None:
    """Add the routes. Their protocols describe them, so the OpenAPI document leaves them out."""

    def find(name: str) -> tuple[Blueprint, Options]:
        known = catalog(service.policy.folders)
        if name not in known:
            raise UnknownRun(unknown("blueprint", name[:200], known))
        blueprint = Blueprint.load(known[name])
        return blueprint, service.policy.defaults(blueprint)

    @app.get("/v1/models", include_in_schema=False)
    async def list_models() -> Response:
        names = [info.name for info in service.blueprints() if not info.error]
        return json({"object": "list", "data": list(map(model_entry, names))})

    @app.get("/v1/models/{name}", include_in_schema=False)
    async def get_model(name: str) -> Response:
        find(name)
        return json(model_entry(name))

    def chat_completions(_: Scope) -> ASGIApp:
        policy = service.policy
        return ChatCompletions(service.world, policy.audience, find, policy.trust_user)

    def ag_ui(scope: Scope) -> ASGIApp:
        from tickwork.runtime.protocols.ag_ui import AgUiApp

        blueprint, options = find(scope["path_params"]["blueprint"])
        # Whoever has the token is one user, whose threads no other server can reach.
        user = service.policy.audience
        # Several people may stand behind that token, so they get no user's memory by default.
        options["metadata"] = {"user": None, **service.policy.metadata}
        return AgUiApp(service.world, blueprint, user=lambda _: user, options=lambda _: options)

    routes = {"/v1/chat/completions": chat_completions, "/api/ag-ui/{blueprint}": ag_ui}
    for path, make in routes.items():
        app.router.routes.append(Route(path, _PerRequest(service, make), methods=["POST"]))


@dataclass
class _PerRequest:
    """An application that is made for each request, and is cut off if the server stops."""

    service: Service
    make: Callable[[Scope], ASGIApp]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.service.watchers.answer(self.make(scope), scope, receive, send)
