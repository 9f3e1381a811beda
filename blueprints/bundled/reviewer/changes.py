"""Split a diff into work for reviewers, and merge what they find. No model is needed for either."""

import json
import os
import posixpath
import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from tickwork import ToolError, detect_encoding, open_regular

PART_CHARACTERS = 24_000
LINE_WIDTH = 1000
MAX_NEW_BYTES = 1_000_000
MAX_OTHERS = 40
PURPOSE_CHARACTERS = 4000
RULES_CHARACTERS = 16_000
RULE_FILES = ("AGENTS.md", "CLAUDE.md")
NEAR_LINES = 3  # Two reports of one fault may be this many lines apart.
SEVERITIES = ("high", "medium", "low")
GENERATED = re.compile(r"(\.lock|-lock\.(json|yaml)|(^|/)go\.sum|\.min\.(js|css))$")
SECRETS = re.compile(r"(^|/)\.env[^/]*$|\.(pem|key)$")
HUNK = re.compile(r"@@ -\d+(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")
DIFF_OPTIONS = (
    "--no-color --no-ext-diff --no-textconv --src-prefix=a/ --dst-prefix=b/ --submodule=short"
)

# The numbered lines of each file's diff, by its path. A file with nothing to review has no lines.
Files = dict[str, list[str]]


def on_stage_enter(ctx: Any) -> dict[str, Any]:
    """Note what is under review now, since the files may have changed by the end."""
    compared, files, _ = _changes(ctx)
    skipped = [path for path, lines in files.items() if not lines]
    scope = {"compared": compared, "skipped": skipped[:100], "files": len(files)}
    return {"action": "modify", "value": {"scope": json.dumps(scope)}}


def items(ctx: Any) -> list[dict[str, str]]:
    """Make a worker's task from each changed file, or from each part of a long diff."""
    focus = f"The user asks: {ctx.task}\n\n" if ctx.task.strip() else ""
    _, files, stated = _changes(ctx)
    purpose = (ctx.inputs.get("purpose") or stated).strip()
    if len(purpose) > PURPOSE_CHARACTERS:
        purpose = f"{purpose[:PURPOSE_CHARACTERS]} [cut]"
    if purpose:
        focus += f"The author's stated purpose of the whole change:\n{purpose}\n\n"
    return [
        {
            "id": f"{path} (part {n})" if n > 1 else path,
            "context": f"{focus}{_background(ctx.workdir, path, files)}File: {path}\n{part}",
        }
        for path, lines in files.items()
        for n, part in enumerate(_parts(lines), 1)
    ]


def _background(workdir: Path | None, path: str, files: Files) -> str:
    rules = _rules(workdir.resolve(), path) if workdir else ""
    return rules + _others(path, files)


def _rules(root: Path, path: str) -> str:
    """Return the rules of the folders between the workdir and the file. Workers have the others."""
    found: dict[str, str] = {}
    for folder in reversed(Path(path).parents[:-1]):
        for name in RULE_FILES:
            with suppress(OSError, ValueError):
                real = Path(os.path.realpath(root / folder / name))
                if real.is_relative_to(root):
                    found.setdefault(_text_of(real).strip(), f"{folder}/{name}")
    rules = "".join(f"The rules in {name}:\n{text}\n\n" for text, name in found.items())
    if len(rules) > RULES_CHARACTERS:
        return f"{rules[:RULES_CHARACTERS]} [cut; read {', '.join(found.values())}]\n\n"
    return rules


def _text_of(path: Path) -> str:
    with open_regular(path) as file:
        data = file.read(MAX_NEW_BYTES)
    mark, encoding = detect_encoding(data)
    return data[len(mark) :].decode(encoding, "replace")


def _others(path: str, files: Files) -> str:
    """Name the other changed files, starting with those in the same folder."""
    others = [name for name in files if name != path]
    others.sort(key=lambda name: posixpath.dirname(name) != posixpath.dirname(path))
    more = f" and {len(others) - MAX_OTHERS} more" if len(others) > MAX_OTHERS else ""
    return f"Also changed: {', '.join(others[:MAX_OTHERS])}{more}\n\n" if others else ""


def on_completion(ctx: Any) -> dict[str, Any]:
    """Merge the workers' findings into the report, with the most severe first."""
    findings = []
    unreviewed = []
    for child in ctx.children:
        if child["status"] == "complete":
            path = re.sub(r" \(part \d+\)$", "", child["name"])
            for finding in json.loads(child["output"])["findings"]:
                named = posixpath.normpath(finding.pop("file", "").strip() or path)
                findings.append({"file": named, **finding, "worker": child["name"]})
        else:
            unreviewed.append({"file": child["name"], "reason": child["error"]})
    if unreviewed and len(unreviewed) == len(ctx.children):
        raise ToolError(f"no file could be reviewed: {unreviewed[0]['reason']}")
    findings.sort(key=lambda item: (SEVERITIES.index(item["severity"]), item["file"], item["line"]))
    findings = _distinct(findings)
    report = {**json.loads(ctx.regions["scope"]), "unreviewed": unreviewed, "findings": findings}
    return {"action": "modify", "value": json.dumps(report, indent=2, ensure_ascii=False)}


def _distinct(findings: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Keep the first of the findings that describe one fault, with the others' words beside it."""
    kept = []
    by_file = dict[str, list[dict[str, Any]]]()
    for finding in findings:
        earlier = by_file.setdefault(finding["file"], [])
        if any(_repeats(finding, other) for other in earlier):
            continue
        same = next((other for other in earlier if _is_second_report(finding, other)), None)
        if same:
            note = f"line {finding['line']}: {finding['problem']}"
            same.setdefault("also_reported", []).append(note)
        else:
            earlier.append(finding)
            kept.append(finding)
    return [{key: one[key] for key in one if key != "worker"} for one in kept]


def _words(finding: dict[str, Any]) -> list[str]:
    return re.findall(r"\w+", finding["problem"].casefold())


def _repeats(finding: dict[str, Any], other: dict[str, Any]) -> bool:
    """Whether two findings describe one line's problem in much the same words."""
    if finding["line"] != other["line"]:
        return False
    return SequenceMatcher(None, _words(finding), _words(other)).ratio() >= 0.6


def _is_second_report(finding: dict[str, Any], other: dict[str, Any]) -> bool:
    """Whether two workers seem to describe one fault, each in its own words."""
    if finding["worker"] == other["worker"] or abs(finding["line"] - other["line"]) > NEAR_LINES:
        return False
    first = {word for word in _words(finding) if len(word) > 3}
    second = {word for word in _words(other) if len(word) > 3}
    return len(first & second) * 4 > min(len(first), len(second))


def _changes(ctx: Any) -> tuple[str, Files, str]:
    """Return a description of what is compared, the files that differ, and the commit messages."""
    given = ctx.inputs.get("diff")
    base = ctx.inputs.get("base", "").strip()
    if given is not None and base:
        raise ToolError("give the input diff or the input base, not both")
    if given is None:
        compared, files, messages = _ask_git(ctx.workdir, base)
    else:
        compared = "the given diff"
        files = _read(given)
        # `git show` and `git format-patch` put the commit's message before the diff.
        messages = re.split(
            r"(?m)^(?:\x1b\[[\d;]*m)*(?:diff |--- |---\r?$)", given.lstrip("\ufeff")
        )[0]
    if given and given.strip() and not files:
        raise ToolError("the input diff is not a unified diff, such as `git diff` prints")
    files = {path: [] if GENERATED.search(path) else files[path] for path in files}
    return compared, files, messages


def _ask_git(workdir: Path | None, base: str) -> tuple[str, Files, str]:
    if workdir is None:
        raise ToolError("give a workdir in a git repository, or the input diff")

    def git(*arguments: str, check: bool = True) -> str:
        command = ["git", "-c", "core.fsmonitor=false", *arguments]
        done = subprocess.run(command, cwd=workdir, stdin=subprocess.DEVNULL, capture_output=True)
        if done.returncode and check:
            raise ToolError(f"git {arguments[0]}: {done.stderr.decode(errors='replace').strip()}")
        return "" if done.returncode else done.stdout.decode(errors="replace")

    def diff(revision: str) -> Files:
        files = _read(git("diff", *DIFF_OPTIONS.split(), "--relative", "-M", "-U8", revision, "--"))
        if ".." not in revision:
            new = git("ls-files", "-z", "--others", "--exclude-standard").split("\0")[:-1]
            files |= {name: _new_file(workdir / name) for name in new}
        return files

    def messages(commits: str) -> str:
        options = ("--no-show-signature", "--no-merges", "--reverse", "-n", "50", "--format=%B")
        return git("log", *options, commits.replace("...", ".."), "--", check=False)

    if base.startswith("-"):
        raise ToolError(f"base must be a branch, commit or range, not {base!r}")
    try:
        git("rev-parse", "--git-dir")
    except (ToolError, FileNotFoundError) as error:
        raise ToolError(f"{error}. Run it in a git repository, or give the input diff") from None
    if ".." in base:
        return base, diff(base), messages(base)
    if base:
        fork = git("merge-base", base, "HEAD").strip()
        return f"changes since {base}", diff(fork), messages(f"{fork}..HEAD")
    if not git("rev-parse", "--verify", "HEAD", check=False):
        empty = git("hash-object", "-t", "tree", "--stdin").strip()
        found = diff(empty)
        if found:
            return "the files of a repository with no commit", found, ""
    for name in ("HEAD", "origin/HEAD", "origin/main", "main", "master", "HEAD~1"):
        fork = git("merge-base", name, "HEAD", check=False).strip()
        found = diff(fork) if fork else {}
        if found:
            return f"changes since {name}", found, messages(f"{fork}..HEAD")
    raise ToolError("git shows no change to review; give the input base or diff")


def _new_file(path: Path) -> list[str]:
    """Return an untracked file's lines. A link is skipped, as it could lead out of the workdir."""
    try:
        if path.is_symlink() or SECRETS.search(path.name) or path.stat().st_size > MAX_NEW_BYTES:
            return []
        text = _text_of(path)
    except OSError:
        return []
    lines = re.split(r"\r?\n", re.sub(r"\r?\n\Z", "", text))
    added = [_numbered(number, f"+{line}") for number, line in enumerate(lines, 1)]
    return [f"@@ -0,0 +1,{len(lines)} @@", *added] if text else []


def _numbered(number: int | str, line: str) -> str:
    shown = line if len(line) <= LINE_WIDTH else f"{line[:LINE_WIDTH]} [line cut]"
    return f"{number:>5} {shown}".replace("\r", "\\r")


def _read(diff: str) -> Files:
    """Split a unified diff into its files, and number the lines as they are in the new version."""
    files: Files = {}
    path = ""
    before = ""
    from_git = False
    # How many lines of the old and of the new version the current hunk still has.
    old = 0
    new = 0
    number = 0
    diff = diff.removeprefix("\ufeff")
    if diff.startswith("\x1b["):  # The diff was saved with its colours.
        diff = re.sub(r"\x1b\[[\d;]*m", "", diff)
    for line in re.split(r"\r?\n", diff):
        # Inside a hunk, "--- x" is the removed line "-- x" and not a header.
        if (old > 0 or new > 0) and line[:1] in " +-":
            removed = line.startswith("-")
            files[path].append(_numbered("" if removed else number, line))
            if not line.startswith("+"):
                old -= 1
            if not removed:
                new -= 1
                number += 1
        elif line.startswith("diff --git "):
            path = _header_path(line.removeprefix("diff --git "))
            files.setdefault(path, [])
            from_git = True
            old = 0
            new = 0
        elif from_git and (moved := re.match(r"(?:rename|copy) to (.+)", line)):
            if not files.get(path):
                files.pop(path, None)
            path = _unquoted(moved[1])
            files.setdefault(path, [])
        elif line.startswith("--- "):
            before = _unquoted(line[4:])
        elif line.startswith("+++ ") and not from_git:
            after = _unquoted(line[4:])
            name = before if after == "/dev/null" else after
            path = _shared_path(before, after) or re.sub(r"^[ab]/", "", name)
        elif path and (hunk := HUNK.match(line)):
            old, number, new = (int(count or 1) for count in hunk.groups())
            files.setdefault(path, []).append(line)
            from_git = False
    return files


def _header_path(names: str) -> str:
    """Return the path in git's "OLD NEW". Either name may hold spaces and have any prefix."""
    splits = [(names[: gap.start()], names[gap.end() :]) for gap in re.finditer(" ", names[:9000])]
    shared = (_shared_path(_unquoted(old), _unquoted(new)) for old, new in splits)
    last = re.search(r' ("?b/.*|\S*)$', names)
    new_name = _unquoted(last[1] if last else names)
    return max(shared, key=len, default="") or new_name.removeprefix("b/")


def _shared_path(old: str, new: str) -> str:
    """Return the end that two paths have in common, which leaves out their prefixes."""
    shared: list[str] = []
    old_parts = reversed(old.split("/"))
    new_parts = reversed(new.split("/"))
    for old_part, new_part in zip(old_parts, new_parts, strict=False):
        if old_part != new_part:
            break
        shared.insert(0, old_part)
    return "/".join(shared)


def _unquoted(written: str) -> str:
    name = written.partition("\t")[0]
    # Git quotes an unusual name as C quotes a string.
    if re.fullmatch(r'"([^"\\]|\\[0-3][0-7]{2}|\\[abtnvfr"\\])*"', name):
        raw = name[1:-1].encode().decode("unicode_escape").encode("latin-1")
        name = raw.decode(errors="replace")
    return name


def _parts(lines: list[str]) -> Iterator[str]:
    start = 0
    size = 0
    for end, line in enumerate(lines, 1):
        size += len(line) + 1
        if size >= PART_CHARACTERS or end == len(lines):
            yield "\n".join(lines[start:end])
            start = end
            size = 0
