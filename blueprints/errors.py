"""The root of the exception tree, and the error of a file that users write."""

from collections.abc import Iterable
from dataclasses import dataclass


class TickworkError(Exception):
    """Base of every error that Tickwork raises on purpose."""


@dataclass(frozen=True, slots=True)
class Problem:
    """One mistake: where it is, and what to do about it."""

    message: str
    key: str = ""
    file: str = ""
    line: int = 0

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return ": ".join(part for part in (place, self.key, self.message) if part)


class BlueprintError(TickworkError):
    """A blueprint cannot be used. `problems` lists every mistake found."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(problems)
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))
