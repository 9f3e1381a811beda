"""What one blueprint on one model has achieved over all the cases."""

from dataclasses import dataclass, field
from math import sqrt
from typing import Any

from msgspec.structs import asdict

from tickwork.components.models import Usage

Z = 1.96  # This gives an interval of 95%.


@dataclass(frozen=True)
class Verdict:
    """How one trial came out."""

    case: str
    trial: int
    run_id: str  # This is empty if the run could not be started.
    failure: str | None
    output: str
    usage: Usage

    @property
    def passed(self) -> bool:
        return self.failure is None


@dataclass(eq=False)
class Score:
    """The verdicts of a blueprint on a model."""

    blueprint: str
    model: str
    planned: int
    verdicts: list[Verdict] = field(default_factory=list)
    unjudged: Usage = field(default_factory=Usage)  # The unfinished trials have spent this.

    @property
    def passed(self) -> int:
        return sum(verdict.passed for verdict in self.verdicts)

    @property
    def total(self) -> int:
        return len(self.verdicts)

    @property
    def rate(self) -> float:
        return self.passed / self.total if self.verdicts else 0.0

    @property
    def usage(self) -> Usage:
        return sum((verdict.usage for verdict in self.verdicts), self.unjudged)

    @property
    def cache_share(self) -> float:
        usage = self.usage
        return usage.cache_read_tokens / usage.input_tokens if usage.input_tokens else 0.0

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's interval of the rate. A case's trials tend to agree, so they count once."""
        cases = len({verdict.case for verdict in self.verdicts})
        if not cases:
            return 0.0, 1.0
        rate = self.rate
        centre = (cases * rate + Z**2 / 2) / (cases + Z**2)
        margin = Z * sqrt(cases * rate * (1 - rate) + Z**2 / 4) / (cases + Z**2)
        return max(centre - margin, 0.0), min(centre + margin, 1.0)

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `--json` prints."""
        return {
            "blueprint": self.blueprint,
            "model": self.model,
            "passed": self.passed,
            "total": self.total,
            "unfinished": self.planned - self.total,
            "interval": [round(end, 4) for end in self.interval],
            "cache_share": round(self.cache_share, 4),
            "usage": asdict(self.usage),
            "trials": [
                vars(verdict) | {"passed": verdict.passed, "usage": asdict(verdict.usage)}
                for verdict in self.verdicts
            ],
        }
