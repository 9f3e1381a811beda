"""Agent Skills: folders whose SKILL.md a model loads when it needs the instructions."""

import os
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from tickwork.blueprints.definition import LOAD_SKILL, Definition, Skills
from tickwork.blueprints.source import unknown
from tickwork.components.tools import ToolError, ToolOutput, ToolSpec
from tickwork.runtime.tools.base import Tool, ToolContext, call_function
from tickwork.runtime.tools.files.paths import SKIPPED, Workspace
from tickwork.runtime.tools.files.textfiles import file_errors, open_text

MAX_CHARACTERS = 1_000_000
MAX_FRONT_MATTER = 20_000
MAX_LISTED_FILES = 100
MAX_NAME = 200
MAX_DESCRIPTION = 2000  # The list of skills shows this many characters of a description.
MAX_DEPTH = 4  # A skill may be this many folders below a path that the blueprint names.
INTRODUCTION = (
    f"Before you do work that one of these skills describes, call {LOAD_SKILL} with its name, and "
    "follow its instructions."
)
SPEC = ToolSpec(
    LOAD_SKILL,
    "Load the instructions of a skill by its name, or one `file` from that skill's folder. "
    "Your context lists the skills, if there are any.",
    {
        "type": "object",
        "properties": {"name": {"type": "string"}, "file": {"type": "string"}},
        "additionalProperties": False,
    },
    read_only=True,
    local=True,
)
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
# A field is a line that begins with its key, and the lines up to the next such line.
_FIELD = re.compile(
    r"""^["']?([\w-]+)["']? *:(.*?)(?=^["']?[\w-]+["']? *:|\Z)""", re.DOTALL | re.MULTILINE
)


@dataclass(frozen=True, slots=True)
class Skill:
    """What one SKILL.md says, and where it is."""

    name: str
    description: str
    instructions: str
    folder: Path


def skill_tool(blueprint: Definition) -> Tool:
    """Make the tool for a blueprint's skills. Called with no name, it lists them."""

    def load(context: ToolContext, name: str = "", file: str = "") -> ToolOutput | str:
        skills, problems = _discover(blueprint, context)
        if not name:
            lines = [f"- {skill.name}: {skill.description}" for skill in skills.values()]
            listing = "\n".join([INTRODUCTION, *lines]) if lines else ""
            return ToolOutput(listing, warning="; ".join(problems[:5]) or None)
        skill = skills.get(name)
        if not skill:
            raise ToolError(unknown("skill", name, skills) if skills else "There are no skills.")
        return _read(skill.folder, file) if file else _present(skill, context)

    return Tool(SPEC, lambda arguments, context: call_function(load, context, **arguments))


def _discover(blueprint: Definition, context: ToolContext) -> tuple[dict[str, Skill], list[str]]:
    """Return the skills by name, and why any were skipped. The first of each name wins."""
    skills: dict[str, Skill] = {}
    problems = []
    for root, name, required in _places(blueprint, context):
        try:
            folders = _folders(root, name, required=required)
        except ToolError as error:
            problems.append(f"the skills in {name} were skipped: {error}")
            continue
        for folder in folders:
            try:
                skill = _parse(root.resolve(str(folder)))
                if skill:
                    skills.setdefault(skill.name, skill)
            except ToolError as error:
                problems.append(f"the skill in {root.name(folder)} was skipped: {error}")
    return skills, problems


def _places(blueprint: Definition, context: ToolContext) -> Iterator[tuple[Workspace, str, bool]]:
    """Yield each path that a blueprint names, with its workspace and whether it must exist."""
    named = blueprint.skills or Skills()
    for name in named.folders:
        # A path that the blueprint has inherited leads into the folder of its base.
        bases = (folder for folder in blueprint.folders if Path(name).is_relative_to(folder))
        folder = next(bases, blueprint.folder)
        if folder:
            yield Workspace(replace(context, workdir=folder)), name, True
    if context.workdir:
        for name in named.workdir_folders:
            yield Workspace(context), name, False


def _folders(root: Workspace, name: str, *, required: bool) -> list[Path]:
    with file_errors(name):
        folder = root.resolve(name)
        if not folder.is_dir() and not required:
            return []
        return list(_skill_folders(root, folder, MAX_DEPTH))


def _skill_folders(root: Workspace, folder: Path, depth: int) -> Iterator[Path]:
    """Yield the folders that hold a skill. Any other folder may be a category of skills."""
    if _manifest(folder):
        yield folder
        return
    for inner in sorted(filter(Path.is_dir, folder.iterdir())) if depth else ():
        if inner.name in SKIPPED:
            continue
        try:
            root.resolve(str(inner))
            yield from _skill_folders(root, inner, depth - 1)
        except (ToolError, OSError):
            yield inner  # Reading it fails in the same way, and gives a warning that names it.


def _manifest(folder: Path) -> str | None:
    return min((name for name in os.listdir(folder) if name.lower() == "skill.md"), default=None)


def _parse(folder: Path) -> Skill | None:
    """Read a folder's skill. Return None if it has none, or if only a person may invoke it."""
    with file_errors(folder.name):
        manifest = _manifest(folder)
        if not manifest:
            return None
    text = re.sub(r"\r\n?", "\n", _read(folder, manifest))
    front = _FRONT_MATTER.match(text[:MAX_FRONT_MATTER])
    if not front:
        raise ToolError(
            f"{manifest} must begin with its name and description between two lines of ---, "
            f"within {MAX_FRONT_MATTER:,} characters"
        )
    fields = _fields(front[1])
    if fields.get("disable-model-invocation", "").lower() in ("true", "yes", "on"):
        return None
    name = _line(manifest, "name", fields.get("name") or folder.name, MAX_NAME)
    description = _line(manifest, "description", fields.get("description"), MAX_DESCRIPTION)
    return Skill(name, description, text[front.end() :].strip(), folder)


def _fields(text: str) -> dict[str, str]:
    """Return the fields as text.

    Other agents accept `description: Use when: ...` and `hint: [a] [b]`, though YAML does not. So
    a field that is not YAML text is taken as it is written, and does not spoil the others.
    """
    whole = _text_fields(text)
    if "description" in whole:
        return whole
    fields = {}
    for field in _FIELD.finditer(textwrap.dedent(text.replace("\xa0", " "))):
        fields[field[1].lower()] = _text_fields(f"key: {field[2]}").get("key", field[2].strip())
    return fields


def _text_fields(text: str) -> dict[str, str]:
    """Return those fields of a YAML table that hold text. Invalid YAML has none."""
    import yaml

    try:
        table = yaml.load(text, yaml.BaseLoader)  # This gives only text, lists and tables.
    except (yaml.YAMLError, RecursionError):
        return {}
    items = table.items() if isinstance(table, dict) else ()
    return {key.lower(): value for key, value in items if isinstance(value, str)}


def _line(manifest: str, key: str, value: str | None, limit: int) -> str:
    """Return a required field as one line of text, cut at the limit."""
    line = " ".join((value or "").split())
    if not line:
        raise ToolError(f"{manifest} needs a line such as `{key}: some text`")
    return line if len(line) <= limit else f"{line[:limit]}..."


def _read(folder: Path, file: str) -> str:
    try:
        path = Workspace(ToolContext(workdir=folder)).resolve(file)
    except ToolError:
        raise ToolError(f"{file} is not inside the skill's folder.") from None
    with file_errors(file), open_text(path) as opened:
        text = opened.read(MAX_CHARACTERS + 1)
        if len(text) > MAX_CHARACTERS:
            raise OSError(f"Is longer than {MAX_CHARACTERS:,} characters")
    return text


def _present(skill: Skill, context: ToolContext) -> str:
    """Return a skill's instructions, and a note that lists its other files."""
    names = Workspace(ToolContext(workdir=skill.folder)).walk(skill.folder)
    files = list(islice((name for name in names if name.lower() != "skill.md"), MAX_LISTED_FILES))
    if not files:
        return skill.instructions or skill.description
    where = Workspace(context).name(skill.folder) if context.workdir else skill.folder
    return (
        f"{skill.instructions}\n\n[The paths in this skill start at its folder, {where}. "
        f"{LOAD_SKILL} reads its files: {', '.join(files)}]"
    )
