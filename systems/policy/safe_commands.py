"""Shell commands that need no approval."""

import re
import shlex
from collections.abc import Iterable
from typing import NamedTuple

# The exact lines that a seed may run without permission.
SEED_COMMANDS = {one: one for one in ("ls", "ls -l", "ls -la", "ls -a", "ls -R", "pwd")} | {
    # A repository's own config can name programs, as its file monitor or to fetch objects with.
    "git ls-files": "GIT_ALLOW_PROTOCOL= git -c core.fsmonitor=false ls-files"
}

# Words and quoted text only: no operator, redirection, substitution, comment or second line.
_ONE_COMMAND = re.compile(r"""(?:[\w \t@%+=:,./*?~^-]|'[^'\0]*'|"(?:[^"$`\\\0]|\\[^\n\0])*")*+""")

_QUOTED = r"""(?:'[^']*'|"(?:[^"\\]|\\.)*")"""
_WORD = re.compile(rf"(?:{_QUOTED}|[^ \t])+")
_BEFORE_WILDCARD = re.compile(rf"((?:{_QUOTED}|[^*?])*+)[*?]")

# Programs whose arguments are another command.
_LAUNCHERS = re.compile(
    r"env|xargs|sudo|doas|su|nohup|nice|time|timeout|watch|setsid|stdbuf|command|builtin|exec|eval"
    r"|source|\.|ssh|(ba|da|z|k)?sh"
)

# Options with which a program that usually only reads runs another program or writes a file.
_LONG_ESCAPES = (
    "--output --exec --pre --hostname-bin --ext-diff --upload-pack --receive-pack --config-env "
    "--open-files-in-pager --compress-program --use-compress-program --to-command --in-place"
)
_SHORT_ESCAPES = {
    "find": r"-(exec|ok|delete|fprint|fls)",
    "fd": r"-\w*[xX]",
    "git": r"-c$|-[a-zA-Z]*O",
    "sed": r"-\w*i",
    "sort": r"-\w*o",
    "tree": r"-\w*o",
}


class _Word(NamedTuple):
    text: str
    stem: str | None  # This is what comes before the word's first unquoted wildcard, if it has one.


def is_safe(command: str, prefixes: Iterable[str]) -> bool:
    """Whether the line is one command, whose first words are one of the prefixes."""
    words = _words(command)
    return any(_covers(_words(prefix), words) for prefix in prefixes)


def granted(requested: Iterable[str], allowed: Iterable[str]) -> tuple[str, ...]:
    """Return what a blueprint asks for and the user grants.

    Of two nested prefixes, that is the longer.

    A tool's name is a prefix of one word, so this serves for `tools` as for `shell`.
    """
    grants = tuple(allowed)
    pairs = ((want, grant) for want in requested for grant in grants)
    both = (one for a, b in pairs for one, other in ((a, b), (b, a)) if is_safe(one, [other]))
    return tuple(dict.fromkeys(both))


def _words(line: str) -> list[_Word]:
    line = line.strip(" \t\n")
    return list(map(_word, _WORD.findall(line))) if _ONE_COMMAND.fullmatch(line) else []


def _word(written: str) -> _Word:
    wild = _BEFORE_WILDCARD.match(written)
    return _Word(shlex.split(written)[0], "".join(shlex.split(wild[1])) if wild else None)


def _covers(prefix: list[_Word], words: list[_Word]) -> bool:
    if not prefix or words[: len(prefix)] != prefix:
        return False
    program = prefix[0].text.rpartition("/")[2]
    added = words[len(prefix) :]
    if added and _LAUNCHERS.fullmatch(program):
        return False
    return not any(_escapes(program, text) or _could_be_any_option(stem) for text, stem in added)


def _could_be_any_option(stem: str | None) -> bool:
    """Whether a wildcard after this stem could become an option.

    The shell replaces a wildcard with the names of files, and a file can be named `-delete`.
    """
    if stem is None or re.match(r"--[\w-]+=", stem):  # Only the option's value is open.
        return False
    return stem[:1] in ("", "-", "+")


def _escapes(program: str, word: str) -> bool:
    option = word.partition("=")[0]
    if option.startswith("--") and option != "--":  # Most programs accept any abbreviation.
        return any(escape.startswith(option) for escape in _LONG_ESCAPES.split())
    return program in _SHORT_ESCAPES and bool(re.match(_SHORT_ESCAPES[program], word))
