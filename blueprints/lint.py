"""Warnings about a blueprint that loads, but probably does not do what its author meant."""

from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter

from tickwork.blueprints import checks, scripts
from tickwork.blueprints.blueprint import Blueprint
from tickwork.blueprints.definition import declared
from tickwork.blueprints.errors import Problem
from tickwork.blueprints.references import matching, names_in, regions_used
from tickwork.blueprints.regions import CONVERSATION
from tickwork.blueprints.source import Finding

Graph = dict[str, list[str]]

_BLOCKING = {
    "ask_user_text",
    "ask_user_choice",
    "ask_user_confirm",
    "present_for_review",
    "edit_document",
}


def lint(blueprint: Blueprint, window: int | None = None, *, code: bool = True) -> list[Problem]:
    """Return every warning, including those from loading.

    Budgets in tokens are judged only against a `window`. With `code`, each piece of code that the
    blueprint would run is a warning too.
    """
    graph = {name: list(blueprint.edges(name)) for name in blueprint.stages}
    findings = [
        *checks.warnings(blueprint),
        *_unreachable(blueprint),
        *_endless_cycles(blueprint, graph),
        *_dead_ends(blueprint, graph),
        *_hidden_regions(blueprint),
        *_overridden_routes(blueprint),
        *_budgets(blueprint, window),
        *_tools(blueprint),
        *_unheeded_refusals(blueprint),
    ]
    if code:
        findings += [
            (key, f"runs with your rights: {what}") for key, what in scripts.code(blueprint)
        ]
    problems = [blueprint.problem(key, message) for key, message in findings]
    return sorted(problems, key=lambda problem: problem.line)


def _reach(graph: Graph, starts: Iterable[str]) -> set[str]:
    todo = list(starts)
    seen = set(todo)
    while todo:
        fresh = set(graph[todo.pop()]) - seen
        seen |= fresh
        todo += fresh
    return seen


def _unreachable(blueprint: Blueprint) -> Iterator[Finding]:
    seen = set()
    todo = [(blueprint.entry, False)]
    todo.append((blueprint.agent.follow_up_stage or blueprint.entry, False))
    while todo:
        visit = todo.pop()
        name, worker = visit
        if visit not in seen:
            seen.add(visit)
            todo += ((target, worker) for target in blueprint.edges(name, worker))
            worker_stage = blueprint.stages[name].worker_stage
            if worker_stage:
                todo.append((worker_stage, True))
    for name in blueprint.stages:
        if not seen & {(name, False), (name, True)}:
            yield ("stages", name), f"is unreachable: no edge leads here from {blueprint.entry!r}"


def _endless_cycles(blueprint: Blueprint, graph: Graph) -> Iterator[Finding]:
    unlimited = {
        name: graph[name] for name, stage in blueprint.stages.items() if stage.max_revisits is None
    }
    while True:
        try:
            return TopologicalSorter(unlimited).prepare()
        except CycleError as error:
            cycle = error.args[1][::-1]
        path = " -> ".join(cycle)
        yield (
            ("stages", cycle[0]),
            f"the cycle {path} has no limit; set max_revisits on a stage in it",
        )
        unlimited = {name: targets for name, targets in unlimited.items() if name not in cycle}


def _dead_ends(blueprint: Blueprint, graph: Graph) -> Iterator[Finding]:
    stages = blueprint.stages
    # For each stage, these are the stages that lead to it and the targets of its normal edges.
    sources: Graph = {}
    normal: Graph = {}
    # The run can end in these stages without entering another.
    ends = []
    for name in graph:
        edges = blueprint.edges(name)
        sources[name] = [other for other in graph if name in graph[other]]
        normal[name] = [target for target, edge in edges.items() if edge.normal]
        if stages[name].allow_complete or all(edges[target].when for target in normal[name]):
            ends.append(name)
    can_end = _reach(sources, ends)

    def runs_out(name: str, target: str) -> bool:
        """Whether the target can use up its revisits while the stage still has some."""
        own = stages[name].max_revisits
        limit = stages[target].max_revisits
        only_way_in = sources[target] == [name] and target not in (name, blueprint.entry)
        return limit is not None and not (only_way_in and own is not None and own <= limit)

    for name in graph:
        conditions = {edge.condition for edge in blueprint.edges(name).values()}
        escapes = conditions & {"dead_end", "error"}
        if name not in can_end:
            advice = "add an edge to a final stage, or allow_complete = true"
            yield ("stages", name), f"dead end: no path from here ends the run; {advice}"
        elif (
            not (name in ends or escapes)
            and all(runs_out(name, target) for target in normal[name])
            and name in _reach(graph, graph[name])
        ):
            spent = f"the run fails here once {', '.join(normal[name])} cannot be revisited"
            yield ("stages", name), f'dead end: {spent}; add an edge with condition = "dead_end"'


def _hidden_regions(blueprint: Blueprint) -> Iterator[Finding]:
    for name, stage in blueprint.stages.items():
        for key, region in regions_used(stage, ("stages", name)):
            # A fan-out's report is for the stages that follow it.
            later = [target for target, edge in blueprint.edges(name).items() if edge.normal]
            readers = later if later and key[-1] == "results_region" else [name]
            if not any(region in blueprint.layout(reader) for reader in readers):
                advice = "add it to its layout"
                yield key, f"stage {readers[0]!r} cannot see region {region!r}; {advice}"


def _overridden_routes(blueprint: Blueprint) -> Iterator[Finding]:
    tracking = blueprint.context.file_tracking
    if not (tracking and tracking.track_reads):
        return
    for name, stage in blueprint.stages.items():
        route = stage.tool_routing.overrides.get("read_file")
        region = stage.tool_routing.default_region
        key = ["default_region"]
        if route and route.region:
            region = route.region
            key = ["overrides", "read_file"]
        elif region == CONVERSATION or set(stage.available_tools) != {"read_file"}:
            # The default region still has an effect on the other tools.
            continue
        tracked = "read_file" in stage.available_tools and tracking.region in blueprint.layout(name)
        if tracked and region != tracking.region:
            yield (
                ("stages", name, "tool_routing", *key),
                f"file_tracking sends each file that is read whole to {tracking.region!r}, not to "
                f"{region!r}; remove this route, or set track_reads = false",
            )


def _budgets(blueprint: Blueprint, window: int | None) -> Iterator[Finding]:
    layouts = {
        ("stages", name, "context"): stage.context
        for name, stage in blueprint.stages.items()
        if stage.context
    }
    for at, context in ((("context",), blueprint.context), *layouts.items()):
        fixed = [
            region
            for region in context.regions.values()
            if region.rules.never_shrinks or region.persistent
        ]
        if window:
            share = sum(region.tokens(window) for region in fixed) / window
        else:
            share = sum(region.budget or 0 for region in fixed if not region.max_tokens)
        if round(share, 6) >= 1:
            yield (
                (*at, "regions"),
                f"regions that are never evicted may fill {share:.0%} of the window; "
                "lower their budgets",
            )
    for key, _, region in declared(blueprint):
        tokens = region.tokens(window or 0)
        if window and tokens > window:
            yield key, f"its budget of {tokens:,} tokens cannot fit a window of {window:,}"
        elif (window or region.budget is None) and (region.threshold_tokens or 0) > tokens:
            yield (
                (*key, "threshold_tokens"),
                f"is never reached within a budget of {tokens:,} tokens",
            )


def _unheeded_refusals(blueprint: Blueprint) -> Iterator[Finding]:
    """Find each checkpoint at which the option "No" lets the run go on."""
    for name, stage in blueprint.stages.items():
        for index, point in enumerate(stage.interaction_points):
            handled = {*point.directives, *point.edit_options, *point.abort_options}
            at = ("stages", name, "interaction_points", index)
            for key, option in names_in(point, at, "options"):
                if option.casefold() == "no" and option not in handled and point.style != "confirm":
                    advice = "if it is a refusal, list it in abort_options or directives"
                    yield key, f"the run goes on after {option!r}; {advice}"


def _tools(blueprint: Blueprint) -> Iterator[Finding]:
    for name, stage in blueprint.stages.items():
        at = ("stages", name)
        if stage.chooses_agents and stage.available_agents is None:
            yield (
                (*at, "available_tools"),
                "the model may start only this blueprint, not every one that is installed; "
                "list those that it may start in available_agents",
            )
        attended = stage.mode in ("chat", "interactive", "interactive_points")
        for key, tool in names_in(stage, at, "available_tools"):
            if tool in _BLOCKING and not (attended or stage.allow_blocking_tools):
                yield key, f"{tool} waits for a person; if intended, set allow_blocking_tools"
        for target, edge in (stage.transitions or {}).items():
            gate = edge.gate
            if (
                gate
                and gate.require_modifications
                and not (gate.region or stage.available_connectors)
            ):
                writers = {"write_file", "edit_file", *gate.tools}
                if not matching(writers, stage.available_tools):
                    key = (*at, "transitions", target, "gate", "require_modifications")
                    yield key, "cannot be met: the stage offers no tool that counts as a change"
