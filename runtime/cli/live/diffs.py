"""Changes to files, in colour."""

from collections.abc import Sequence
from dataclasses import dataclass

from tickwork.runtime.cli.terminal import Styled, joined, styled, visible
from tickwork.runtime.tools.files.line_diff import DiffLine

_COLOURS = {"+": "green", "-": "red"}


@dataclass
class Counts:
    """The numbers of lines that changes added and removed."""

    added: int = 0
    removed: int = 0
    # This is false if the diff of one of the changes is unknown.
    exact: bool = True

    @classmethod
    def of(cls, diff: Sequence[DiffLine]) -> "Counts":
        signs = [row.sign for row in diff]
        return cls(signs.count("+"), signs.count("-"))

    def __add__(self, other: "Counts") -> "Counts":
        exact = self.exact and other.exact
        return Counts(self.added + other.added, self.removed + other.removed, exact)

    def shown(self) -> Styled:
        if not self.exact:
            return styled()
        return joined(styled(f"  +{self.added}", fg="green"), styled(f" -{self.removed}", fg="red"))


def coloured(diff: Sequence[DiffLine]) -> list[Styled]:
    digits = len(str(max((row.number for row in diff), default=0)))
    lines = []
    for sign, number, text in diff:
        margin = styled(f"    {number or '':>{digits}} ", dim=True)
        if sign == "@":
            lines.append(joined(margin, styled("⋮", dim=True)))
            continue
        bare = text.removesuffix("\r\n") if text.endswith("\r\n") else text.removesuffix("\n")
        body = f"{sign} {visible(bare)}"
        parts = [margin, styled(body, fg=_COLOURS[sign]) if sign in _COLOURS else styled(body)]
        if bare == text and sign != " ":
            parts.append(styled("  (no line end)", dim=True))
        lines.append(joined(*parts))
    return lines
