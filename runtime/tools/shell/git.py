"""The tool that shows a repository's uncommitted changes."""

import re
import subprocess
from contextlib import suppress

from tickwork.components.text import head
from tickwork.components.tools import ToolError
from tickwork.runtime.tools.base import MAX_BYTES, ToolContext
from tickwork.runtime.tools.files.paths import Workspace
from tickwork.runtime.tools.files.textfiles import open_text
from tickwork.runtime.tools.shell.environment import without_secrets

MAX_NEW_FILES = 50
MAX_NEW_CHARACTERS = 20_000
SECONDS = 60
DIFF_OPTIONS = (
    "--no-color --no-ext-diff --no-textconv --src-prefix=a/ --dst-prefix=b/ --relative "
    "--submodule=short --ignore-submodules=dirty"
)
SECRETS = re.compile(r"(^|/)\.env[^/]*$|\.(pem|key)$")


def git_diff(context: ToolContext) -> str:
    space = Workspace(context)
    # The tool needs no approval, so no program that the repository's config names may run.
    settings = {"core.fsmonitor": "false", "core.quotePath": "false", "core.hooksPath": "/dev/null"}

    def git(*arguments: str, check: bool = True) -> str:
        env = without_secrets(context.config) | {"GIT_ALLOW_PROTOCOL": ""}
        env["GIT_CONFIG_COUNT"] = str(len(settings))
        for index, (key, value) in enumerate(settings.items()):
            env |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
        done = subprocess.run(
            ["git", "--no-optional-locks", *arguments],
            cwd=space.root,
            env=env,
            input=b"",
            capture_output=True,
            timeout=SECONDS,
        )
        if done.returncode and check:
            raise ToolError(f"git {arguments[0]}: {done.stderr.decode(errors='replace').strip()}")
        return done.stdout.decode(errors="surrogateescape")

    try:
        git("rev-parse", "--show-toplevel")
    except (ToolError, FileNotFoundError):
        return "There is no diff, since git finds no repository here."
    for key in git("config", "-z", "--name-only", "--list").split("\0"):
        if key.startswith("filter."):
            settings[key] = "false" if key.endswith(".required") else ""
    base = git("rev-parse", "-q", "--verify", "HEAD", check=False)
    if not base:  # There is no commit yet, so the base is the empty tree.
        base = git("hash-object", "-t", "tree", "--stdin")
    new = git("ls-files", "-z", "--others", "--exclude-standard").split("\0")[:-1]
    parts = [git("diff", *DIFF_OPTIONS.split(), base.strip(), "--")]
    parts += [_new_file(space, name) for name in new[:MAX_NEW_FILES]]
    if len(new) > MAX_NEW_FILES:
        parts.append(f"[{len(new) - MAX_NEW_FILES} more new files are not shown.]")
    return head("".join(parts), MAX_BYTES) or "There are no uncommitted changes."


def _new_file(space: Workspace, name: str) -> str:
    """Return an untracked file as a diff, or only its name if it is large, binary or secret."""
    with suppress(OSError, ToolError):
        path = space.resolve(name)
        with open_text(path) as file:
            text = file.read(MAX_NEW_CHARACTERS + 1)
        if len(text) <= MAX_NEW_CHARACTERS and not SECRETS.search(path.as_posix()):
            lines = text.removesuffix("\n").split("\n") if text else []
            added = "".join(f"+{line}\n" for line in lines)
            return f"--- /dev/null\n+++ b/{name}\n@@ -0,0 +1,{len(lines)} @@\n{added}"
    return f"[New file, not shown: {name}]\n"
