"""The docs' examples run, and their links lead somewhere."""

import ast
import asyncio
import json
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path
from types import ModuleType

import pytest

from support.model_server import ModelServer, call

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md"]
PAGES += sorted(ROOT.glob("docs/*.md"))
WALKTHROUGHS = ("README.md", "tutorial.md")  # whose shell commands are run too


def blocks(page):
    found = re.findall(r"(?ms)^ *```(\w*)\n(.*?)^ *```", page.read_text(encoding="utf-8"))
    return [(language, textwrap.dedent(code)) for language, code in found]


def model(seen):
    """Makes each call that it is offered once, and then ends its stage."""
    made = " ".join(seen.of("call"))
    for name, arguments in {
        "stock": {"sku": "A-12"},
        "read_file": {"path": "monday.txt"},
        "book_reminder": {"team": "Sales", "day": "Friday"},
    }.items():
        if name in seen.tools and str(next(iter(arguments.values()))) not in made:
            return call(name, **arguments)
    if "submit_output" in seen.tools:
        return call("submit_output", content=json.dumps({"promises": ["one"], "mood": "angry"}))
    return "That is all."


def run_python(code, module):
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    if awaitable := eval(compile(code, "example", "exec", flags), vars(module)):
        asyncio.run(awaitable)
    for name in re.findall(r"(?m)^def (test_\w+)\(\)", code):
        getattr(module, name)()


def run_shell(code):
    for line in code.splitlines():
        if not line.startswith("scripts/"):  # CI runs those
            done = subprocess.run(line, shell=True, input="", capture_output=True, text=True)
            waits = done.returncode == 3 and "tickwork answer" in done.stderr
            assert done.returncode == 0 or waits, f"{line}\n{done.stderr}"


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "python" in dict(blocks(page))], ids=lambda page: page.name
)
def test_a_pages_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "example", module := ModuleType("example"))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    with ModelServer(model) as server:
        monkeypatch.setenv("ANTHROPIC_API_KEY", "not-a-real-key")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        for language, code in blocks(page):
            if page.name in WALKTHROUGHS and (file := re.match(r"# (\S+/\S+)\n", code)):
                Path(file[1]).write_text(code)
            elif language == "python":
                run_python(code, module)
            elif language == "sh" and page.name in WALKTHROUGHS:
                run_shell(code)
    if page.name == "tutorial.md":
        assert Path("reminders.log").read_text() == "Friday Sales\n" * 2


def anchors(page):
    prose = re.sub(r"(?s)```.*?```", "", page.read_text(encoding="utf-8"))
    titles = re.findall(r"(?m)^#+ (.*)", prose)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```", "", page.read_text(encoding="utf-8"))
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []
