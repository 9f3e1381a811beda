"""The tools that describe the machine."""

import locale
import os
import platform
import re
import shutil
import sys
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from tickwork.runtime.tools.base import ToolContext
from tickwork.runtime.tools.shell.environment import without_secrets
from tickwork.runtime.tools.shell.sandbox import shell_program

# Any other variable could hold a secret under an innocent name, so only its name is shown.
SHOWN = ("PATH", "HOME", "USER", "SHELL", "TERM", "LANG", "TZ", "TMPDIR", "VIRTUAL_ENV", "CI")


def current_time(context: ToolContext) -> dict[str, object]:
    now = datetime.now().astimezone()
    return {
        "local": now.isoformat(timespec="seconds"),
        "utc": now.astimezone(UTC).isoformat(timespec="seconds"),
        "weekday": now.strftime("%A"),
        "timezone": now.tzname(),
        "unix": int(now.timestamp()),
    }


def system_info(context: ToolContext) -> dict[str, object]:
    return {
        "os": platform.system(),
        "release": platform.release(),
        "architecture": platform.machine(),
        "cpus": os.cpu_count(),
        "python": platform.python_version(),
        "shell": shell_program(),
    }


def locale_info(context: ToolContext) -> dict[str, object]:
    settings = (os.environ.get(name) for name in ("LC_ALL", "LC_MESSAGES", "LANG"))
    return {
        "locale": next(filter(None, settings), "C"),
        "encoding": locale.getencoding(),
        "file_name_encoding": sys.getfilesystemencoding(),
        "timezone": datetime.now().astimezone().tzname(),
    }


def environment_info(context: ToolContext) -> dict[str, object]:
    variables = without_secrets(context.config)
    return {
        "workdir": context.workdir,
        "variables": {name: variables[name] for name in SHOWN if name in variables},
        "also_set": sorted(variables.keys() - SHOWN),
    }


def describe_environment(context: ToolContext) -> str:
    """Describe the workdir. Git is not run, since a repository can make it start programs."""
    assert context.workdir is not None
    return (
        f"Working directory: {context.workdir}\nGit: {_git_state(context.workdir)}\n"
        f"System: {platform.system()}\nDate: {datetime.now():%Y-%m-%d}"
    )


def _git_state(workdir: Path) -> str:
    for folder in (workdir, *workdir.parents):
        with suppress(OSError):
            git = folder / ".git"
            if git.is_file():  # The folder is a worktree or a submodule.
                git = folder / _first_line(git).removeprefix("gitdir: ")
            if (git / "HEAD").is_file():
                branch = re.fullmatch(r"ref: refs/heads/(\S+)", _first_line(git / "HEAD"))
                return "a repository, on " + (f"branch {branch[1][:80]}" if branch else "no branch")
    return "not a repository"


def _first_line(path: Path) -> str:
    with path.open(encoding="utf-8", errors="replace") as file:
        return file.readline(4096).strip().replace("\0", "")


def which_command(context: ToolContext, command: str) -> str:
    found = None if os.path.dirname(command) else shutil.which(command)
    return found or f"{command} is not on PATH."
