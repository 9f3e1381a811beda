"""A stage's permissions: a blueprint may tighten what the user grants, and never loosen it."""

from collections.abc import Callable, Mapping

from tickwork.blueprints.blueprint import Blueprint
from tickwork.blueprints.policy import Grants, Sandbox
from tickwork.blueprints.stages import Stage
from tickwork.components.entries import LEVELS
from tickwork.components.plan import Rules
from tickwork.components.tools import ToolSpec
from tickwork.systems.policy.permissions import default_clearance, tighter
from tickwork.systems.policy.safe_commands import granted

Warn = Callable[[str], None]


def rules_for(
    blueprint: Blueprint,
    stage: Stage,
    tools: Mapping[str, ToolSpec],
    user: Grants,
    allow: tuple[str, ...],
    warn: Warn,
) -> Rules:
    sandbox = _sandbox(user.sandbox, stage.sandbox or blueprint.sandbox, warn)
    wanted = blueprint.tool_permissions | stage.tool_permissions
    permissions = {}
    for name, spec in tools.items():
        mine = user.tool_permissions.get(name)
        theirs = wanted.get(name)
        if "deny" in (mine, theirs):
            permissions[name] = "deny"
        elif mine == "allow" or name in allow or "*" in allow:
            permissions[name] = "allow"
        elif "ask" in (mine, theirs):
            permissions[name] = "ask"
        if theirs == "allow":
            verdict = permissions.get(name, spec.permission)
            if verdict != "allow":
                way = "the config denies it" if verdict == "deny" else f"that takes --allow {name}"
                warn(f"the blueprint cannot allow {name} by itself; {way}")
    security = blueprint.security.tools | (stage.security.tools if stage.security else {})
    outputs = {}
    clearances = {}
    for name in (user.security.tools.keys() | security.keys()) & tools.keys():
        own = user.security.tools.get(name)
        asked = security.get(name)
        levels = [LEVELS.index(one.output) for one in (own, asked) if one and one.output]
        if levels:
            outputs[name] = max(levels)
            guarded = user.security.taint_tracking and not (own and own.output)
            if guarded and outputs[name] < tools[name].output:
                del outputs[name]
                warn(f"only the config, not a blueprint, can lower the output level of {name}")
        ceiling = default_clearance(tools[name], sandbox)
        if own and own.clearance:
            ceiling = clearances[name] = LEVELS.index(own.clearance)
        if asked and asked.clearance:
            clearances[name] = min(ceiling, LEVELS.index(asked.clearance))
            if LEVELS.index(asked.clearance) > ceiling:
                warn(f"only the config, not a blueprint, can raise the clearance of {name}")
    tracking = blueprint.security.taint_tracking
    if stage.security and "taint_tracking" in stage.security.model_fields_set:
        tracking = stage.security.taint_tracking
    requests = blueprint.safe_commands
    safe = user.safe_commands
    commands = granted(requests.shell, safe.shell)
    safe_tools = granted(requests.tools, safe.tools)
    if (requests.shell and not commands) or (requests.tools and not safe_tools):
        warn("[safe_commands] has no effect until the config's own [safe_commands] grants it")
    if blueprint.read_paths.allow and not user.read_paths.allow:
        warn("[read_paths] has no effect until the config's own [read_paths] grants it")
    tracking = tracking or user.security.taint_tracking
    return Rules(permissions, commands, safe_tools, sandbox, tracking, outputs, clearances)


def _sandbox(user: Sandbox | None, wanted: Sandbox | None, warn: Warn) -> Sandbox | None:
    sandbox = tighter(user, wanted)
    if wanted and sandbox:
        lost = [
            key
            for key in sorted(wanted.model_fields_set)
            if getattr(wanted, key) != getattr(sandbox, key)
        ]
        if lost:
            warn(f"the config's [sandbox] overrides the blueprint's {', '.join(lost)}")
    return sandbox
