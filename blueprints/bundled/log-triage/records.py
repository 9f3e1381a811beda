"""Read one line of a log: its level, and its message without the header."""

import json
import re
from typing import Any, NamedTuple

WARNING = "warning|warn|wrn"
ERROR = "error|err|fatal|ftl|critical|crit|severe|alert|emerg|panic"
NAMES = f"trace|debug|dbg|verbose|vrb|information|info|inf|notice|{WARNING}|{ERROR}"
LEVELS = {
    **dict.fromkeys([*WARNING.split("|"), "w"], "warning"),
    **dict.fromkeys([*ERROR.split("|"), "emergency", "fail", "e", "f"], "error"),
}
HEADER_WIDTH = 240

CLOCK = (
    r"\d\d?:\d\d?:\d\d?(?:[.,:]\d+)?(?: [AP]M)?(?:Z| ?[+-]\d\d:?\d\d| UTC| GMT| [A-Z]{1,2}[SD]T)?"
)
DAY = r"(?:[A-Z][a-z]{2} ){1,2} ?\d\d?(?:,? \d{4})?|\d{1,4}[-/.]\w{1,3}(?:[-/.]\d{1,4})?|\d{8}"
TIME = re.compile(
    rf"(?<![\w:])(?:(?:(?:{DAY})[T :_-]+)?{CLOCK}(?: (?:19|20)\d\d\b)?(?!\d)"
    r"|\d{4}-\d\d-\d\d-\d\d\.\d\d\.\d\d[.\d]*)|^\d{6} \d{6} "
)
# Where a log was sent from, which may be all that stands before a line of a stack trace.
SYSLOG = re.compile(
    rf"(?:<\d+>|\S+ \d{{10}} \S+ \S+ )?(?:{DAY})[T ]{CLOCK} (?!(?i:{NAMES}) )[\w.@/-]+ "
    rf"(?!(?i:{NAMES}):)(?P<program>[\w./()-]+(?=[:\[])|[\w. -]{{1,40}}(?=\[\d+\]))"
    r"(?:\[\d+\])?(?: \([^)]*\))?:(?: |$)"
)
LOGCAT = re.compile(
    rf"(?:[\d-]{{5,10}} {CLOCK} +(?:\d+ +\d+ )?|(?=./[^(]*\( *\d+\): ))"
    r"(?P<level>[VDIWEF])[ /](?P<program>[^:(]*?) *(?:\( *\d+\))?:(?: |$)"
)
GLOG = re.compile(rf"(?P<level>[IWEF])\d{{4,8}} {CLOCK} +\d+ (?P<program>[^\s:]+):\d+\] ")
DOTNET = re.compile(
    rf"(?:[\d-]* ?{CLOCK} )?(?P<level>trce|dbug|info|warn|fail|crit): (?P<program>[\w.]+)\[\d+\]"
)
MONOLOG = re.compile(  # Laravel and Symfony write this format.
    rf"\[[\d-]{{10}}[T ]{CLOCK}\] (?P<program>[\w.-]+)\.(?P<level>{NAMES.upper()}|EMERGENCY): "
)
LEVEL = re.compile(
    rf"^([EWI]): |(?<![\w./=-])({NAMES.upper()}|LOG|DETAIL|STATEMENT|HINT|FINE[RST]*)(?![\w./=-])"
    rf"|(?ai:[\[<|](?:\w*:)? *({NAMES}|note) *[\]>|]|\b(?:level|lvl|severity)=\"?({NAMES})\b\"?"
    rf"|(?:^|(?<=[\dZ\],:|-])\s+)({NAMES})(?=:|\s\s|\t| [\[|-]))"
)
# With only a space after it, a level in small letters must come straight after the time.
BARE_LEVEL = re.compile(rf"[\s,\]|-]*({NAMES}) ", re.IGNORECASE | re.ASCII)
TROUBLE = re.compile(
    r"(?<![\w./-])(?<!\b0 )(?<!\bno )(?<!\bwithout )(?:(warning)|error|fail(?:ed|ure)|fatal|panic"
    r"|critical(?=:|\W*$)|exception|denied|refused|segfault|timed out|out of memory|unable to"
    r"|cannot|could not)(?![\w/=-]|\.\w| ?[:=] ?(?:0|nil|null|none|false)\b(?!\.))"
    r"|(?-i:[a-z](?:Error|Exception)(?::|$))",
    re.IGNORECASE,
)
REQUEST = re.compile(r'"([A-Z]+) ([^ ?"]*)[^"]*" (\d{3})\b')
PAIR = re.compile(r'(?<!\S)([\w.@]+)=("(?:[^"\\]|\\.)*"|\S*)')

# A thread, process or request in brackets. An error code in brackets is part of the message.
BRACKETS = r"\[(?![A-Z]+-?\d+\]|(?:Errno|WinError) )(?:[^\[\]]|\[[^\[\]]*\])*\]"
CONTEXT = re.compile(
    rf"(?:(?=\[[^\]]*\d|\[main\]|\[-\]){BRACKETS}|{BRACKETS}(?= +\w+\.[\w.$]+ *[:-] ))[\s:|-]*"
)
LOGGER = re.compile(r"\w+\.[\w.$]+ (?=\[)")


class Record(NamedTuple):
    """What one line says."""

    level: str | None  # This is "error", "warning", or None for anything milder.
    message: str
    stated: bool = False  # Whether the line names its level.
    timed: bool = False
    body: int = 0  # The index at which the program's own text starts, after any header.


def read(line: str) -> Record:
    """Parse a line. A level that the line states outweighs its wording."""
    fields = _json(line) if line.startswith("{") else None
    if fields:
        return _from_fields(fields, line)
    found = LOGCAT.match(line) or GLOG.match(line) or DOTNET.match(line) or MONOLOG.match(line)
    if found:
        message = f"{found['program']}: {line[found.end() :]}"
        return Record(LEVELS.get(found["level"].lower()), message, True, True, found.end())
    found = SYSLOG.match(line)
    if found:
        inner = _from_text(line[found.end() :])
        message = f"{found['program'].rpartition('/')[2]}: {inner.message}"
        return Record(inner.level, message, inner.stated, True, found.end())
    return _from_text(line)


def _from_text(line: str) -> Record:
    if "msg=" in line or "message=" in line:
        fields = {key: value.strip('"') for key, value in PAIR.findall(line)}
        if any(map(fields.get, ("level", "lvl", "severity"))):
            return _from_fields(fields, line)
    time = TIME.search(line, 0, 100)
    request = REQUEST.search(line)
    stated = LEVEL.search(line, 0, request.start() if request else HEADER_WIDTH)
    bare = BARE_LEVEL.match(line, time.end()) if time else None
    if bare and (not stated or bare.start(1) < stated.start()):
        stated = bare
    if stated:
        level = LEVELS.get(stated[stated.lastindex or 0].lower())
    elif request:
        level = {"5": "error", "4": "warning"}.get(request[3][0])
    else:
        trouble = TROUBLE.search(line)
        level = trouble and ("warning" if trouble[1] else "error")
    if not level:
        message = ""
    elif request:
        message = f"HTTP {request[3]} {request[1]} {request[2]}"
    elif stated and (stated.re is LEVEL or not stated[1].istitle()):
        message = _source(line[: stated.start()]) + _without_context(line[stated.end() :])
    else:
        message = _without_context(TIME.sub("", line, 1))
    return Record(level, message, bool(stated), bool(time))


def _source(header: str) -> str:
    """Return the words that name a program or a logger, without any time, node or thread."""
    *before, header = TIME.split(header)
    words = re.sub(r"\[[^\]]*\d[^\]]*\]|\[main\]|\[$|\|", " ", header).split()
    if before:
        words = [word for word in words if word.endswith(":") or not re.search(r"\d", word)]
    return "".join(f"{word} " for word in words if re.search(r"\w", word))


def _without_context(text: str) -> str:
    text = re.sub(r"^\d+ --- ", "", text.lstrip("]:|,- \t"))  # This is Spring's process id.
    time = TIME.match(text, int(text.startswith("[")))
    if time:
        text = text[time.end() :].lstrip("]:|,- \t")
    found = LOGGER.match(text)
    logger = found[0] if found else ""
    start = len(logger)
    while context := CONTEXT.match(text, start):
        start = context.end()
    return logger + text[start:] if text[start:] else text


def _json(line: str) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


def _level_name(number: int) -> str:
    """Name a level as the libraries pino and bunyan number it."""
    if number >= 50:
        return "error"
    return "warn" if number >= 40 else "info"


def _from_fields(fields: dict[str, Any], line: str) -> Record:
    flat = {key.lower(): value for key, value in fields.items()}
    for key, value in fields.items():
        if isinstance(value, dict):
            flat.pop(key.lower(), None)
            flat |= {f"{key}.{name}".lower(): inner for name, inner in value.items()}

    def first(keys: str) -> object:
        return next((flat[key] for key in keys.split() if flat.get(key)), "")

    stated = first("level severity levelname log.level loglevel lvl @l s")
    parts = (
        first("message msg event fields.message @m @mt log"),
        first("error err error.message err.message"),
    )
    message = ": ".join(dict.fromkeys(str(part) for part in parts if part))
    if isinstance(stated, int):
        stated = _level_name(stated)
    if stated:
        return Record(LEVELS.get(str(stated).lower()), message or line, True, True)
    return read(message.lstrip("{"))._replace(timed=True, body=0)
