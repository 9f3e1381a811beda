"""Start-up time is mostly imports, so these tests hold each entry point to what it needs."""

import os
import subprocess
import sys

import pytest

OPTIONAL = {"httpx", "structlog", "genai_prices", "mcp", "fastapi", "temporalio", "psycopg"}
OPTIONAL |= {"opentelemetry", "chardet", "PIL", "pypdf", "docstring_parser"}
ENGINE = {"asyncio", "pydantic", "pydantic_core", "esper", "tickwork.systems"}
COMMAND = "from tickwork.runtime.cli import main; main()"
FIRST_RUN = """
from tickwork import Blueprint, run_sync, tool
from tickwork.testing import ScriptedModel

@tool
def lookup(key: str) -> str:
    "Fetch a record."
    return key

text = '[agent]\\nname = "a"\\n[stages.work]\\navailable_tools = ["lookup"]'
given = {"tools": [lookup], "providers": {"test": ScriptedModel(lambda _: "done")}}
print(run_sync(Blueprint.from_toml(text), "go", model="test/m", **given).output)
"""


@pytest.fixture
def launch(tmp_path):
    """Run a program, and give its output and the modules that it imported."""

    def run(program, *arguments):
        report = "import atexit, sys; atexit.register(lambda: print(*sys.modules))\n"
        command = [sys.executable, "-c", report + program, *arguments]
        environment = os.environ | {"TICKWORK_HOME": str(tmp_path)}
        text = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
        output, _, modules = text.rstrip().rpartition("\n")
        return output, set(modules.split())

    return run


def test_help_imports_only_click(launch):
    output, modules = launch(COMMAND, "--help")
    assert "List runs" in output
    assert not modules & {*OPTIONAL, *ENGINE, "msgspec", "rich", "sqlite3", "logging"}


def test_ps_reads_the_store_without_the_engine(launch, tmp_path):
    launch(COMMAND, "demo", "--quiet")
    output, modules = launch(COMMAND, "ps")
    assert "complete" in output
    assert not modules & {*OPTIONAL, *ENGINE, "rich", "tickwork.components.agent"}

    (tmp_path / "config.toml").write_text('default_model = "ollama/any"')
    output, modules = launch(COMMAND, "ps")
    assert "complete" in output
    assert not modules & {*OPTIONAL, *ENGINE}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[cluster", "not valid TOML"),
        ("[Cluster]", "did you mean 'cluster'"),
        ("[clustr]", "did you mean 'cluster'"),
        ("[cluster]", "store"),
    ],
)
def test_ps_lists_no_local_runs_if_the_config_may_mean_a_cluster(tmp_path, text, said):
    (tmp_path / "config.toml").write_text(text, encoding="utf-16")
    environment = os.environ | {"TICKWORK_HOME": str(tmp_path)}
    command = [sys.executable, "-c", COMMAND, "ps"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode and not done.stdout
    assert "config.toml" in done.stderr and said in done.stderr


def test_a_run_imports_no_feature_that_it_does_not_use(launch):
    output, modules = launch(FIRST_RUN)
    unused = ("batch", "cli", "cluster", "recordings", "server", "tracing", "tools.paths")
    assert output == "done"
    assert not modules & {*OPTIONAL, "click", "rich", *(f"tickwork.runtime.{x}" for x in unused)}
