"""Schemas that the API enforces, and arguments that are passed on as they arrive."""

import json

import pytest
from pydantic import BaseModel, Field

from support.model_server import APIS, Answer, call
from tickwork.components.tools import ToolSpec

CLAUDE, GPT = ("anthropic", "lab/claude-sonnet-5-6"), ("openai-responses", "lab/gpt-6.2-sol")


class Line(BaseModel):
    default: str | None


class Order(BaseModel):
    first: Line = Field(description="The first.")
    lines: list[Line]


class Optional(BaseModel):
    note: str = ""


class Bounded(BaseModel):
    count: int = Field(gt=0)


class Open(BaseModel):
    counts: dict[str, int]


class Tree(BaseModel):
    children: list["Tree"]


def agent_with(lab, target, shape, **options):
    agent = lab.agent(target[0], model=target[1], **{"policy": lambda seen: "ok"} | options)
    agent.tools = (ToolSpec("submit", "Submit.", shape.model_json_schema(), strict=True),)
    return agent


@pytest.mark.parametrize(
    ("target", "shape", "strict"),
    [
        (CLAUDE, Order, True),
        (GPT, Order, True),
        (("openai-chat", "lab/gpt-4.1"), Order, True),
        (("openai-chat", "lab/unknown"), Order, False),
        (("anthropic", "lab/unknown"), Order, False),
        (CLAUDE, Optional, True),
        (GPT, Optional, False),
        (CLAUDE, Bounded, False),
        (CLAUDE, Open, False),
        (CLAUDE, Tree, False),
    ],
)
async def test_a_schema_is_strict_only_where_it_can_be_enforced(lab, target, shape, strict):
    agent = agent_with(lab, target, shape)
    await agent.step()
    sent = json.dumps(agent.server.seen[0].body["tools"])
    assert ('"strict": true' in sent) == strict
    objects = sent.count('"type": "object"')
    assert sent.count('"additionalProperties": false') == (objects if strict else 0)


async def test_a_strict_schema_that_is_refused_is_sent_plain(lab):
    def policy(seen):
        return Answer("No.", status=400) if seen.body["tools"][0]["strict"] else "ok"

    agent = agent_with(lab, GPT, Order, policy=policy)
    assert [(await agent.step()).text for _ in range(2)] == ["ok", "ok"]
    assert [one.body["tools"][0]["strict"] for one in agent.server.seen] == [
        True,
        True,
        False,
        False,
    ]


@pytest.mark.parametrize("api", APIS[:3])
async def test_arguments_are_passed_on_as_they_stream(lab, api):
    pieces = []
    await lab.agent(api, call("note", key="a")).step(on_arguments=lambda *one: pieces.append(one))
    assert {name for name, _ in pieces} == {"note"}
    assert "".join(piece for _, piece in pieces) == '{"key": "a"}'
