"""What a call of `edit_file` or `write_file` makes of a file's text. Nothing here does I/O."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher, get_close_matches
from itertools import islice, zip_longest
from typing import Any, NamedTuple

from tickwork.components.text import clean
from tickwork.components.tools import ToolError
from tickwork.runtime.tools.files.characters import as_typed, line_end, with_line_end

MOST_LISTED = 10
MOST_QUOTED = 20
QUOTE_WIDTH = 300
MOST_COMPARED = 20_000  # Only this many lines are compared, so a miss is reported quickly.


class Edit(NamedTuple):
    """One replacement in a file's text."""

    old_str: str
    new_str: str
    replace_all: bool = False


def written_text(text: str, content: str) -> str:
    """Return a file's text once `content` has replaced it. A new file starts empty."""
    content = clean(content)
    end = line_end(text)
    return content if end == "\n" else with_line_end(content, end)


def edits_in(arguments: Mapping[str, Any]) -> list[Edit]:
    """Return the edits that the arguments of `edit_file` ask for, in order."""
    given = arguments.get("edits") or [arguments]
    if given[0] is not arguments and (arguments.get("old_str") or arguments.get("new_str")):
        raise ToolError("Give either old_str and new_str, or edits, but not both.")
    if any(edit.get(key) is None for edit in given for key in ("old_str", "new_str")):
        raise ToolError("Give both old_str and new_str, or a list of such pairs as edits.")
    everywhere = arguments.get("replace_all", False)
    return [
        Edit(edit["old_str"], clean(edit["new_str"]), edit.get("replace_all", everywhere))
        for edit in given
    ]


def apply_edits(text: str, edits: Sequence[Edit]) -> tuple[str, list[int]]:
    """Return the new text, and the number of the line in it where each change is."""
    lines: list[int] = []
    for number, edit in enumerate(edits, 1):
        try:
            text, changed = _substitute(text, edit)
        except ToolError as error:
            if len(edits) == 1:
                raise
            state = ", as the edits before it left the text" if number > 1 else ""
            raise ToolError(
                f"No edit was made, because edit {number} of {len(edits)} failed{state}: {error}"
            ) from None
        growth = edit.new_str.count("\n") - edit.old_str.count("\n")
        if growth and lines:  # The earlier changes that lie below this one have moved.
            for line in changed:
                earlier = lines[:MOST_COMPARED]
                lines = [max(old + growth, line) if old > line else old for old in earlier]
        lines += changed
    return text, sorted(lines)


def listed(lines: Sequence[int]) -> str:
    """Describe line numbers, as in "line 4" or "lines 4, 9"."""
    distinct = list(dict.fromkeys(lines))
    more = " and more" if len(distinct) > MOST_LISTED else ""
    noun = "lines" if len(distinct) > 1 else "line"
    return f"{noun} {', '.join(map(str, distinct[:MOST_LISTED]))}{more}"


def _substitute(text: str, edit: Edit) -> tuple[str, list[int]]:
    """Make one edit, and return the new text and the changed lines. LF and CRLF match alike."""
    if not edit.old_str:
        raise ToolError("old_str is empty. To create or replace a whole file, use write_file.")
    if edit.old_str == edit.new_str:
        raise ToolError("old_str and new_str are the same, so there is nothing to change.")
    flat = text.replace("\r\n", "\n")
    old = edit.old_str.replace("\r\n", "\n")
    first = flat.find(old)
    if first < 0:
        raise ToolError(_explain_miss(flat, old))
    if not edit.replace_all and flat.find(old, first + 1) >= 0:
        found = islice(re.finditer(f"(?={re.escape(old)})", flat), 10 * MOST_LISTED)
        lines = [flat.count("\n", 0, match.start()) + 1 for match in found]
        raise ToolError(
            f"old_str is in the file {max(flat.count(old), 2)} times, at {listed(lines)}. "
            "Add the lines around it until it matches once, or set replace_all."
        )
    new = with_line_end(edit.new_str, line_end(text))
    pieces = []
    lines = []
    line = 1
    start = 0
    # These are the indexes in `flat` of the line ends that are CRLF in `text`.
    pairs = (pair.start() - index for index, pair in enumerate(re.finditer("\r\n", text)))
    pair = next(pairs, len(text))
    shift = 0

    def in_text(place: int) -> int:
        """Convert an index in `flat` to one in `text`. Indexes must be given in rising order."""
        nonlocal pair, shift
        while pair < place:
            pair = next(pairs, len(text))
            shift += 1
        return place + shift

    for match in re.finditer(re.escape(old), flat):
        pieces += [text[start : in_text(match.start())], new]
        line += pieces[-2].count("\n")
        lines.append(line)
        line += new.count("\n")
        start = in_text(match.end())
    return "".join(pieces) + text[start:], lines


def _explain_miss(text: str, old: str) -> str:
    """Tell the model that `old` is not in the text, and quote what is nearest to it."""
    message = "old_str is not in the file. Copy it exactly, white space included."
    if "\ufffd" in old:
        return f"{message} Leave out the \ufffd, which stands for invalid bytes."
    lines = clean(text).split("\n")
    wanted = old.strip("\n").split("\n")
    start = _nearest(lines, wanted)
    if start is None:
        return f"{message} Nothing in the file is like it, so read the file again."
    near = lines[start : start + len(wanted)]
    pairs = list(zip_longest(near, wanted, fillvalue=""))
    # The first and the last line of old_str may be part of a line.
    differing = (
        index
        for index, (have, want) in enumerate(pairs)
        if have != want and not (index in (0, len(pairs) - 1) and want in have)
    )
    index = next(differing, 0)
    skipped = max(min(index - 2, len(near) - MOST_QUOTED), 0)
    quote = "\n".join(line[:QUOTE_WIDTH] for line in near[skipped : skipped + MOST_QUOTED])
    hint = _unseen_difference(*pairs[index])
    if hint:
        hint = f" Line {start + index + 1} {hint}."
    return f"{message}{hint} The nearest text starts at line {start + skipped + 1}:\n{quote}"


def _nearest(lines: list[str], wanted: list[str]) -> int | None:
    """Return the index of the line from which the wanted lines match best."""
    have = [" ".join(as_typed(line).split()) for line in lines]
    want = [" ".join(as_typed(line).split()) for line in wanted]
    joined = "\n".join(have)
    place = joined.find("\n".join(want))
    if any(want) and place >= 0:
        return joined.count("\n", 0, place)
    offsets = {line: index for index, line in reversed(list(enumerate(want))) if len(line) > 3}
    votes = Counter[int]()
    for index, line in enumerate(have):
        if line in offsets:
            votes[max(index - offsets[line], 0)] += len(line)
    if votes:
        return votes.most_common(1)[0][0]
    longest = max(want, key=len)
    heads = [line[:QUOTE_WIDTH] for line in have[:MOST_COMPARED]]
    close = get_close_matches(longest[:QUOTE_WIDTH], set(heads) - {""}, 1)
    return max(heads.index(close[0]) - want.index(longest), 0) if close else None


def _unseen_difference(have: str, want: str) -> str:
    """Say how a line differs from the one in old_str, where reading it would not show that."""
    have = have[: 10 * QUOTE_WIDTH]
    want = want[: 10 * QUOTE_WIDTH]
    steps = SequenceMatcher(None, have, want, autojunk=len(have) > QUOTE_WIDTH).get_opcodes()
    for tag, start, end, other_start, other_end in steps:
        ours = have[start:end]
        theirs = want[other_start:other_end]
        if tag != "equal" and as_typed(ours) == as_typed(theirs):
            return f"has {_named(ours)} where old_str has {_named(theirs)}"
    for character in dict.fromkeys(have):
        if as_typed(character) != character and character not in want:
            return f"has {_named(character)}, and old_str does not"
    if have != want and have.split() == want.split():
        return f"differs only in white space: it is {have[:QUOTE_WIDTH]!r}"
    return ""


def _named(text: str) -> str:
    names = (f"U+{ord(char):04X} {unicodedata.name(char, '')}".strip() for char in text[:3])
    return " and ".join(names) or "nothing"
