"""A script's error, with its line and with what the model can do instead."""

import re

from pydantic_monty import MontyError, MontyRuntimeError, MontySyntaxError

SECONDS = 30
MEMORY_BYTES = 256 << 20
# Monty names each piece of code by its position, and the script comes after its prelude.
SCRIPT_FILE = "<python-input-1>"
FRAMES_SHOWN = 5
LONGEST_MESSAGE = 4000

MODULES = (
    "asyncio, base64, bisect, collections, copy, csv, dataclasses, datetime, decimal, functools, "
    "hashlib, itertools, json, math, os.path, random, re, statistics, time, tomllib and typing"
)
TOO_SLOW = f"A script may compute for {SECONDS} seconds. Split the work over several scripts."
# The first pattern that matches an error gives its advice.
ADVICE = {
    r"^ModuleNotFoundError: No module named 'io'": (
        "csv.reader and csv.DictReader take text.splitlines(keepends=True). To write CSV, give "
        "csv.writer an object of your own class with a write method."
    ),
    r"No module named 'zoneinfo'": "Use a fixed offset, as in timezone(timedelta(hours=-5)).",
    r"^ModuleNotFoundError": f"The modules are {MODULES}. Use those, and plain lists and dicts.",
    r"^PermissionError: Permission denied|is not supported in this environment": (
        "A script has no files, network or environment of its own. Call your tools instead, if "
        "you have such tools, as in `text = await read_file(path=...)`."
    ),
    r"gather\(\) does not yet support keyword": (
        "Put try and except around the call in an async function of your own, and gather that."
    ),
    r"module 'asyncio' has no attribute|async context managers": (
        "Use asyncio.gather. The runtime limits how many calls run at once, and for how long."
    ),
    r"does not yet support yield": "Build a list and return it.",
    r"does not yet support the 'del'": "Use pop, or assign None.",
    r"does not support subclassing": "Raise a built-in exception, or use a class with no base.",
    r"callable replacement": "Loop over re.finditer, and join the pieces yourself.",
    r"'coroutine' object": "Tools and async functions need `await`.",
    r"'list' object is not an iterator": "Generators, zip and the like are lists here. Use iter().",
    r"'OrderedDict'": "A dict keeps its order.",
    r"'(isocalendar|timetuple)'": "Use strftime, with %G-W%V for the week or %j for the day.",
    r"^ImportError|^AttributeError: (module|type object|'(?!NoneType))": (
        "This is a subset of Python, which lacks rarer functions and cannot pass a built-in method "
        "as a value. If the name is right, write it out or use a lambda."
    ),
    r"^NameError": "Each script starts afresh, and only your own tools are defined in it.",
    r"^TimeoutError: feed time limit": TOO_SLOW,
    r"^MemoryError: memory limit": (
        f"A script has {MEMORY_BYTES >> 20} MB of memory. Keep totals and not rows: loop over a "
        "reader without making a list of it, and read a large file in parts."
    ),
    r"suspension": (
        "The clock stands still between calls. Read it once, and wait with asyncio.sleep."
    ),
}


def describe(error: MontyError, code: str) -> str:
    """Return the lines of the script that led to an error, the error, and any advice."""
    if not isinstance(error, MontyRuntimeError | MontySyntaxError):
        timed_out = getattr(error, "timed_out", False)
        return TOO_SLOW if timed_out else f"The interpreter failed: {error}"
    frames = [frame for frame in error.traceback() if frame.filename == SCRIPT_FILE]
    source = dict(enumerate(re.split(r"\r\n?|\n", code), 1))
    lines = [
        f"Line {frame.line}: {source.get(frame.line, '').strip()[:200]}"
        for frame in frames[-FRAMES_SHOWN:]
    ]
    message = error.display("type-msg")[:LONGEST_MESSAGE]
    advice = [text for pattern, text in ADVICE.items() if re.search(pattern, message)]
    return "\n".join([*lines, message, *advice[:1]])
