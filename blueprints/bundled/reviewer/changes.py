"""Split a diff into work for reviewers, and merge what they find. No model is needed for either."""

import json
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tickwork import ToolError

PART_CHARACTERS = 24_000
LINE_WIDTH = 1000
SEVERITIES = ("high", "medium", "low")
GENERATED = re.compile(r"(\.lock|-lock\.(json|yaml)|(^|/)go\.sum|\.min\.(js|css))$")
HUNK = re.compile(r"@@ -\d+(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")
PLAIN = "--no-color --no-ext-diff --no-textconv --src-prefix=a/ --dst-prefix=b/ --submodule=short"


def on_stage_enter(ctx: Any) -> dict[str, Any]:
    """Note what is under review now, since the files may have changed by the end."""
    compared, files = _changes(ctx)
    skipped = [path for path, lines in files.items() if not lines]
    scope = {"compared": compared, "skipped": skipped[:100], "files": len(files)}
    return {"action": "modify", "value": {"scope": json.dumps(scope)}}


def items(ctx: Any) -> list[dict[str, str]]:
    focus = f"The user asks: {ctx.task}\n\n" if ctx.task.strip() else ""
    return [
        {"id": f"{path} (part {n})" if n > 1 else path, "context": f"{focus}File: {path}\n{part}"}
        for path, lines in _changes(ctx)[1].items()
        for n, part in enumerate(_parts(lines), 1)
    ]


def on_completion(ctx: Any) -> dict[str, Any]:
    findings, unreviewed = [], []
    for child in ctx.children:
        if child["status"] == "complete":
            path = re.sub(r" \(part \d+\)$", "", child["name"])
            findings += [{"file": path, **one} for one in json.loads(child["output"])["findings"]]
        else:
            unreviewed.append({"file": child["name"], "reason": child["error"]})
    if unreviewed and len(unreviewed) == len(ctx.children):
        raise ToolError(f"no file could be reviewed: {unreviewed[0]['reason']}")
    findings.sort(key=lambda one: (SEVERITIES.index(one["severity"]), one["file"], one["line"]))
    report = {**json.loads(ctx.regions["scope"]), "unreviewed": unreviewed, "findings": findings}
    return {"action": "modify", "value": json.dumps(report, indent=2, ensure_ascii=False)}


def _changes(ctx: Any) -> tuple[str, dict[str, list[str]]]:
    """What is compared, and each file's numbered lines: none where there is nothing to review."""
    given, base = ctx.inputs.get("diff"), ctx.inputs.get("base", "").strip()
    if given is not None and base:
        raise ToolError("give the input diff or the input base, not both")
    compared, diff = _ask_git(ctx.workdir, base) if given is None else ("the given diff", given)
    files = _read(diff)
    if diff.strip() and not files:
        raise ToolError("the input diff is not a unified diff, such as `git diff` prints")
    return compared, {path: [] if GENERATED.search(path) else files[path] for path in files}


def _ask_git(workdir: Path | None, base: str) -> tuple[str, str]:
    if workdir is None:
        raise ToolError("give a workdir in a git repository, or the input diff")

    def git(*arguments: str, check: bool = True) -> str:
        command = ["git", "-c", "core.fsmonitor=false", *arguments]
        done = subprocess.run(command, cwd=workdir, stdin=subprocess.DEVNULL, capture_output=True)
        if done.returncode and check:
            raise ToolError(f"git {arguments[0]}: {done.stderr.decode(errors='replace').strip()}")
        return "" if done.returncode else done.stdout.decode(errors="replace")

    def diff(revision: str) -> str:
        return git("diff", *PLAIN.split(), "--relative", "-M", "-U8", revision, "--")

    if base.startswith("-"):
        raise ToolError(f"base must be a branch, commit or range, not {base!r}")
    try:
        git("rev-parse", "--git-dir")
    except (ToolError, FileNotFoundError) as error:
        raise ToolError(f"{error}. Run it in a git repository, or give the input diff") from None
    if ".." in base:
        return base, diff(base)
    if base:
        return f"changes since {base}", diff(git("merge-base", base, "HEAD").strip())
    for name in ("HEAD", "origin/HEAD", "origin/main", "main", "master", "HEAD~1"):
        fork = git("merge-base", name, "HEAD", check=False).strip()
        if fork and (found := diff(fork)):
            return f"changes since {name}", found
    raise ToolError("git shows no change to review; give the input base or diff")


def _read(diff: str) -> dict[str, list[str]]:
    files: dict[str, list[str]] = {}
    path, before, old, new, number = "", "", 0, 0, 0
    for line in re.split(r"\r?\n", diff.removeprefix("\ufeff")):
        if (old > 0 or new > 0) and line[:1] in " +-":  # in a hunk, "--- x" is a removed "-- x"
            removed = line.startswith("-")
            shown = line if len(line) <= LINE_WIDTH else f"{line[:LINE_WIDTH]} [line cut]"
            files[path].append(f"{'' if removed else number:>5} {shown}")
            old, new = old - (not line.startswith("+")), new - (not removed)
            number += not removed
        elif named := re.fullmatch(r'diff --git .* ("b/.*"|b/.*)', line):
            files.setdefault(path := _path(named[1]), [])
            old = new = 0
        elif line.startswith("--- "):
            before = _path(line[4:])
        elif line.startswith("+++ "):
            path = before if (after := _path(line[4:])) == "/dev/null" else after
        elif path and (hunk := HUNK.match(line)):
            old, number, new = (int(count or 1) for count in hunk.groups())
            files.setdefault(path, []).append(line)
    return files


def _path(written: str) -> str:
    name = written.partition("\t")[0]
    if name.startswith('"'):  # git writes unusual bytes as C does
        raw = name[1:-1].encode().decode("unicode_escape").encode("latin-1")
        name = raw.decode(errors="replace")
    return re.sub(r"^[ab]/", "", name)


def _parts(lines: list[str]) -> Iterator[str]:
    start = size = 0
    for end, line in enumerate(lines, 1):
        size += len(line) + 1
        if size >= PART_CHARACTERS or end == len(lines):
            yield "\n".join(lines[start:end])
            start, size = end, 0
