"""A durable runtime for LLM agents, built on an entity-component system."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tickwork.blueprints.blueprint import Blueprint as Blueprint
    from tickwork.blueprints.errors import BlueprintError as BlueprintError
    from tickwork.blueprints.errors import TickworkError as TickworkError
    from tickwork.blueprints.typed import Agent as Agent
    from tickwork.blueprints.typed import Edge as Edge
    from tickwork.blueprints.typed import Region as Region
    from tickwork.blueprints.typed import Stage as Stage
    from tickwork.components import events as events
    from tickwork.components.context_window import ContextWindow as ContextWindow
    from tickwork.components.entries import ToolCall as ToolCall
    from tickwork.components.inference import ProviderError as ProviderError
    from tickwork.components.inference import Reply as Reply
    from tickwork.components.inference import Request as Request
    from tickwork.components.inference_config import InferenceConfig as InferenceConfig
    from tickwork.components.models import ModelInfo as ModelInfo
    from tickwork.components.models import Prices as Prices
    from tickwork.components.models import Usage as Usage
    from tickwork.components.tick import Tick as Tick
    from tickwork.components.tool_result_routing import ToolResultRouting as ToolResultRouting
    from tickwork.components.tools import ToolAccess as ToolAccess
    from tickwork.components.tools import ToolError as ToolError
    from tickwork.runtime.account import Account as Account
    from tickwork.runtime.config import Config as Config
    from tickwork.runtime.core.turn import Turn as Turn
    from tickwork.runtime.encodings import detect_encoding as detect_encoding
    from tickwork.runtime.errors import ConfigError as ConfigError
    from tickwork.runtime.errors import Conflict as Conflict
    from tickwork.runtime.errors import StoreError as StoreError
    from tickwork.runtime.errors import UnknownRun as UnknownRun
    from tickwork.runtime.errors import UsageError as UsageError
    from tickwork.runtime.media.file import File as File
    from tickwork.runtime.memory.handle import Memory as Memory
    from tickwork.runtime.monitoring.health import Health as Health
    from tickwork.runtime.providers.protocol import Provider as Provider
    from tickwork.runtime.results import Result as Result
    from tickwork.runtime.results import RunInfo as RunInfo
    from tickwork.runtime.run import Run as Run
    from tickwork.runtime.tools.base import ToolContext as ToolContext
    from tickwork.runtime.tools.base import tool as tool
    from tickwork.runtime.tools.files.paths import Workspace as Workspace
    from tickwork.runtime.tools.files.textfiles import file_errors as file_errors
    from tickwork.runtime.tools.files.textfiles import open_regular as open_regular
    from tickwork.runtime.tools.modules import load_module as load_module
    from tickwork.runtime.tools.waiting import Wait as Wait
    from tickwork.runtime.world import World as World
    from tickwork.runtime.world import run_sync as run_sync
    from tickwork.sync import SyncWorld as SyncWorld

# Names load on first use, so that a command pays only for what it needs.
_HOMES = {
    "blueprints.blueprint": "Blueprint",
    "blueprints.errors": "BlueprintError TickworkError",
    "blueprints.typed": "Agent Edge Region Stage",
    "components.entries": "ToolCall",
    "components.inference_config": "InferenceConfig",
    "components.inference": "ProviderError Reply Request",
    "components.models": "ModelInfo Prices Usage",
    "components.tool_result_routing": "ToolResultRouting",
    "components.tick": "Tick",
    "components.tools": "ToolAccess ToolError",
    "components.context_window": "ContextWindow",
    "runtime.account": "Account",
    "runtime.config": "Config",
    "runtime.monitoring.health": "Health",
    "runtime.core.turn": "Turn",
    "runtime.errors": "ConfigError Conflict StoreError UnknownRun UsageError",
    "runtime.media.file": "File",
    "runtime.memory.handle": "Memory",
    "runtime.providers.protocol": "Provider",
    "runtime.results": "Result RunInfo",
    "runtime.run": "Run",
    "runtime.tools.base": "ToolContext tool",
    "runtime.tools.waiting": "Wait",
    "runtime.tools.modules": "load_module",
    "runtime.tools.files.paths": "Workspace",
    "runtime.encodings": "detect_encoding",
    "runtime.tools.files.textfiles": "file_errors open_regular",
    "runtime.world": "World run_sync",
    "sync": "SyncWorld",
}

if not TYPE_CHECKING:
    __all__ = sorted(["events", *" ".join(_HOMES.values()).split()])

    def __getattr__(name: str) -> Any:
        if name == "events":
            return import_module("tickwork.components.events")
        for module, names in _HOMES.items():
            if name in names.split():
                return getattr(import_module(f"tickwork.{module}"), name)
        raise AttributeError(f"module 'tickwork' has no attribute {name!r}")
