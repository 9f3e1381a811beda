"""The table of folds, and the changes that several of them make."""

from collections.abc import Callable
from typing import Any, TypeVar

from tickwork.components import events as ev
from tickwork.components.agent import Agent, Cursor
from tickwork.components.models import Usage

E = TypeVar("E", bound=ev.Event)
FOLDS: dict[type, Callable[[Agent, Any], None]] = {}


def on(kind: type[E]) -> Callable[[Callable[[Agent, E], None]], None]:
    return lambda fold: FOLDS.__setitem__(kind, fold)


def step_to(agent: Agent, step: ev.Step) -> None:
    cursor = agent.cursor
    questions = agent.run.questions
    cursor.step = step
    cursor.step_seq = agent.run.seq
    cursor.step_at = agent.run.at
    cursor.begun = ()
    cursor.changing = ()
    if cursor.outcomes:
        if None in cursor.outcomes.values():
            for stale in [id for id, (_, asked) in questions.items() if asked.agent == agent.id]:
                del questions[stale]
        cursor.outcomes = {}


def begin_job(cursor: Cursor, key: str) -> None:
    if key not in cursor.begun:
        cursor.begun += (key,)


def end_job(cursor: Cursor, key: str) -> None:
    cursor.begun = tuple(other for other in cursor.begun if other != key)
    cursor.changing = tuple(other for other in cursor.changing if other != key)


def see_files(agent: Agent, versions: dict[str, str] | None) -> None:
    if versions:
        agent.file_versions = agent.file_versions or {}
        agent.file_versions.update(versions)


def spend(agent: Agent, usage: Usage) -> None:
    agent.usage += usage
    for budget in agent.budgets:
        budget.spent += usage
