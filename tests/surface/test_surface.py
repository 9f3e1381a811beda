"""The public interface is exactly what surface.txt lists. Running this file prints the list."""

import ast
import dataclasses
import inspect
from pathlib import Path
from types import SimpleNamespace

import click
import msgspec
import pydantic

import tickwork
import tickwork.ag_ui
import tickwork.testing
from tickwork.ag_ui import AgUiApp
from tickwork.runtime.cli import COMMANDS, cli
from tickwork.runtime.core import launching
from tickwork.runtime.server.app import make_app
from tickwork.runtime.tools import base
from tickwork.runtime.views.inspection import ContextView, Departure, RegionView

# Classes of which only these members are public.
PARTLY = {
    "Blueprint": {"load", "from_toml", "to_toml", "warnings"},
    "Config": set(),
    "ContextWindow": {"regions", "taint"},
    "Tick": {"now", "query", "get", "attach", "detach", "wake", "write", "command"},
    "ToolContext": {"deps", "metadata", "run_id", "agent", "workdir"},
    "Workspace": {"resolve", "name", "find"},
}


def signature(name, function):
    plain = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("self", "cls")
    ]
    return f"{name}{inspect.Signature(plain)}{' async' * inspect.iscoroutinefunction(function)}"


def fields(kind):
    if issubclass(kind, msgspec.Struct):
        return kind.__struct_fields__
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    return () if issubclass(kind, pydantic.BaseModel) else inspect.get_annotations(kind)


def members(name, thing):
    if not inspect.isclass(thing):
        yield signature(name, thing)
        return
    only = PARTLY.get(name)
    shown = [one for one in fields(thing) if one[0] != "_" and (only is None or one in only)]
    parent = f" < {thing.__base__.__name__}" if issubclass(thing, Exception) else ""
    yield f"{name}{parent}{': ' * bool(shown)}{' '.join(shown)}"
    for member, value in vars(thing).items():
        built = member == "__init__" and name in (
            "World",
            "Workspace",
            "ProviderError",
            "testing.ScriptedModel",
        )
        if built or (member[0] != "_" and (only is None or member in only)):
            if inspect.isfunction(value) or isinstance(value, classmethod):
                yield signature(f"{name}.{member}", getattr(thing, member))
            elif isinstance(value, property):
                yield f"{name}.{member}"


def surface():
    for name in tickwork.__all__:
        if name != "events":
            yield from members(name, getattr(tickwork, name))
    yield from members("ag_ui.AgUiApp", tickwork.ag_ui.AgUiApp)
    for name in tickwork.testing.__all__:
        yield from members(f"testing.{name}", getattr(tickwork.testing, name))
    for kind in (ContextView, RegionView, Departure):
        yield from members(kind.__name__, kind)
    yield f"options of spawn: {' '.join(launching.Options.__annotations__)}"
    yield f"options of tool: {' '.join(base.ToolOptions.__annotations__)}"
    common = tickwork.events.Event.__struct_fields__
    for name, kind in vars(tickwork.events).items():
        if (
            inspect.isclass(kind)
            and issubclass(kind, msgspec.Struct)
            and kind is not msgspec.Struct
        ):
            inherits = tickwork.events.Event in kind.__mro__[1:]
            own = [one for one in fields(kind) if not (inherits and one in common)]
            yield f"events.{name}: {' '.join(own)}".rstrip()
    for name in (name for group in COMMANDS.values() for name in group):
        parameters = cli.get_command(click.Context(cli), name).params
        yield f"tickwork {name} {' '.join('/'.join(one.opts) for one in parameters)}"
    app = make_app(SimpleNamespace(world=None, policy=SimpleNamespace(name="")), "token")._app
    for path, methods in app.openapi()["paths"].items():
        for method in methods:
            yield f"{method.upper()} {path}"
    for route in app.routes:  # those of other protocols, which the document leaves out
        if getattr(route, "path", "").startswith(("/v1/", "/api/ag-ui/")):
            yield f"{min(route.methods)} {route.path}"
    yield f"ag_ui.AgUiApp: {' '.join(inspect.signature(AgUiApp).parameters)}"


def test_the_public_interface_is_as_listed():
    listed = Path(__file__).with_name("surface.txt").read_text(encoding="utf-8")
    assert list(surface()) == listed.splitlines()


def test_type_checkers_see_the_same_names():
    nodes = ast.walk(ast.parse(inspect.getsource(tickwork)))
    exported = [node.asname for node in nodes if isinstance(node, ast.alias) and node.asname]
    assert sorted(exported) == tickwork.__all__


if __name__ == "__main__":
    print("\n".join(surface()))
