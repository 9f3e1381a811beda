"""Loading the Python files that a blueprint names."""

import hashlib
import sys
import traceback
from pathlib import Path
from types import ModuleType

from tickwork.blueprints.errors import BlueprintError, Problem
from tickwork.runtime.tools.base import Tool, explain


def load_module(path: Path | str) -> ModuleType:
    """Run a file as a module, once for each version of its text.

    The module's name is private, so two blueprints may each have a `tools.py`. It is in
    `sys.modules` because dataclasses and pydantic look there to resolve annotations.
    """
    file = str(Path(path).absolute())
    try:
        source = Path(file).read_bytes()
    except OSError as error:
        problem = Problem(f"cannot be read: {error.strerror}", file=str(path))
        raise BlueprintError([problem]) from error
    name = _name(file, source)
    if name in sys.modules:
        return sys.modules[name]
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = file
    try:
        exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    except BaseException as error:
        del sys.modules[name]
        if isinstance(error, KeyboardInterrupt):
            raise
        message = explain(error)
        line = 0
        if isinstance(error, SyntaxError) and error.filename == file:
            message = f"{type(error).__name__}: {error.msg}"
            line = error.lineno or 0
        for frame, number in traceback.walk_tb(error.__traceback__):
            if frame.f_code.co_filename == file:
                line = number
        raise BlueprintError([Problem(message, file=str(path), line=line)]) from error
    return module


def _name(file: str, source: bytes) -> str:
    return "_tickwork_" + hashlib.sha256(ascii(file).encode() + source).hexdigest()[:16]


def is_current(module: ModuleType) -> bool:
    """Whether a module's file is unchanged since it was loaded. A deleted file counts as such."""
    file = module.__file__ or ""
    try:
        return module.__name__ == _name(file, Path(file).read_bytes())
    except OSError:
        return True


def tools_in(module: ModuleType) -> list[Tool]:
    """Return the tools that a module defines or imports, in order."""
    return list(dict.fromkeys(item for item in vars(module).values() if isinstance(item, Tool)))
