"""A blueprint as a diagram, and the language as a JSON Schema."""

import re
from typing import Any

from tickwork.blueprints.blueprint import Blueprint
from tickwork.blueprints.values import Shorthand


def mermaid(blueprint: Blueprint) -> str:
    """Draw the stage graph as a Mermaid flowchart.

    Function stages are hexagons, escape edges are dotted and fan-outs are thick.
    """
    nodes = {name: f"s{index}" for index, name in enumerate(blueprint.stages)}
    lines = ["flowchart TD", "start((start))", "done((done))"]
    for name, stage in blueprint.stages.items():
        shape = "{{%s}}" if stage.function else "[%s]"
        lines.append(nodes[name] + shape % _label(name))
    lines.append(f"start --> {nodes[blueprint.entry]}")
    for name, stage in blueprint.stages.items():
        node = nodes[name]
        other = stage.worker_agent or stage.worker_query
        if stage.worker_stage:
            lines.append(f"{node} ==>|fan out| {nodes[stage.worker_stage]}")
        elif other:
            lines.append(f"{node} ==>|fan out| {node}_agent[[{_label(other)}]]")
        worker = stage.allow_as_worker and name != blueprint.entry
        edges = blueprint.edges(name, worker)
        for target, edge in edges.items():
            arrow = "-->" if edge.normal else "-.->"
            label = f"|{_label(edge.label)}|" if edge.label else ""
            lines.append(f"{node} {arrow}{label} {nodes[target]}")
        always_leads_on = any(edge.normal and not edge.when for edge in edges.values())
        if not worker and (stage.allow_complete or not always_leads_on):
            lines.append(f"{node} --> done")
    return "\n    ".join(lines) + "\n"


def _label(text: str) -> str:
    escaped = re.sub(r"[^\w ,.:'=-]", lambda match: f"#{ord(match[0])};", " ".join(text.split()))
    return f'"{escaped or " "}"'


def json_schema() -> dict[str, Any]:
    """Return a schema of `agent.toml` for editors, which accepts the short forms too."""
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
    short_forms = {"ModelChoice": models, "Seed": text}
    for table in Shorthand.__subclasses__():
        keys = tables[table.__name__]["properties"]
        keys.update({other: keys[usual] for other, usual in table.spellings.items()})
        if table.text_key:
            short_forms[table.__name__] = text
    tables["ModelChoice"]["properties"].update(
        provider=text, model=text, models=models, fallbacks=models
    )
    schema["properties"]["extends"] = text
    schema["if"] = {"not": {"required": ["extends"]}}
    schema["then"] = {
        "required": schema.pop("required"),
        "properties": {"agent": {"required": tables["AgentTable"].pop("required")}},
    }
    file = {"properties": {"file": text}, "required": ["file"], "additionalProperties": False}
    tables["Stage"]["properties"]["system_prompt"] = {"anyOf": [text, {"type": "object", **file}]}
    tables["Seed"]["properties"]["tool"] = {"$ref": "#/$defs/SeedTool"}
    tables["RegionSpec"]["properties"]["kind"]["enum"].append("hash_map")
    for name, short in short_forms.items():
        tables[name] = {"anyOf": [short, tables[name]]}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
