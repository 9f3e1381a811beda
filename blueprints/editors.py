"""A blueprint as a diagram, and the language as a JSON Schema."""

import re
from typing import Any

from tickwork.blueprints.blueprint import Blueprint
from tickwork.blueprints.values import Shorthand


def mermaid(blueprint: Blueprint) -> str:
    """The stage graph as a Mermaid flowchart.

    Function stages are hexagons, escape edges are dotted and fan-outs are thick.
    """
    nodes = {name: f"s{index}" for index, name in enumerate(blueprint.stages)}
    lines = ["flowchart TD", "start((start))", "done((done))"]
    for name, stage in blueprint.stages.items():
        lines.append(nodes[name] + ("{{%s}}" if stage.function else "[%s]") % _label(name))
    lines.append(f"start --> {nodes[blueprint.entry]}")
    for name, stage in blueprint.stages.items():
        node = nodes[name]
        if stage.worker_stage:
            lines.append(f"{node} ==>|fan out| {nodes[stage.worker_stage]}")
        elif other := stage.worker_agent or stage.worker_query:
            lines.append(f"{node} ==>|fan out| {node}_agent[[{_label(other)}]]")
        worker = stage.allow_as_worker and name != blueprint.entry
        edges = blueprint.edges(name, worker)
        for target, edge in edges.items():
            arrow = "-->" if edge.normal else "-.->"
            text = edge.label
            lines.append(f"{node} {arrow}{f'|{_label(text)}|' if text else ''} {nodes[target]}")
        if not worker and (
            stage.allow_complete or all(e.when or not e.normal for e in edges.values())
        ):
            lines.append(f"{node} --> done")
    return "\n    ".join(lines) + "\n"


def _label(text: str) -> str:
    escaped = re.sub(r"[^\w ,.:'=-]", lambda match: f"#{ord(match[0])};", " ".join(text.split()))
    return f'"{escaped or " "}"'


def json_schema() -> dict[str, Any]:
    """A schema of `agent.toml` in every form that it may be written, for editors."""
    schema = Blueprint.model_json_schema()
    tables = schema["$defs"]
    text: dict[str, Any] = {"type": "string"}
    pair = {
        "type": "object",
        "properties": {"provider": text, "model": text},
        "required": ["model"],
        "additionalProperties": False,
    }
    models = {"anyOf": [text, {"type": "array", "items": {"anyOf": [text, pair]}}]}
    shorts = {"ModelChoice": models, "Seed": text}
    for table in Shorthand.__subclasses__():
        keys = tables[table.__name__]["properties"]
        keys.update({other: keys[usual] for other, usual in table.spellings.items()})
        if table.text_key:
            shorts[table.__name__] = text
    tables["ModelChoice"]["properties"].update(
        provider=text, model=text, models=models, fallbacks=models
    )
    tables["Seed"]["properties"]["tool"] = {"$ref": "#/$defs/SeedTool"}
    tables["RegionSpec"]["properties"]["kind"]["enum"].append("hash_map")
    for name, short in shorts.items():
        tables[name] = {"anyOf": [short, tables[name]]}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
