"""Measure Tickwork beside its peers: `python benchmarks/peers [--quick] [FOLDER]`. Linux only.

Each runtime is installed in an environment of its own under FOLDER, where the table and the chart
are written too. The runtimes take turns, and a figure is the median of three runs, or of seven for
Tickwork, the lightest peer and the bare loop. Memory and the 100,000 agents, which are slow, are
measured once. `--quick` leaves those agents out, and runs the other peers only once.
"""

import argparse
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from report import chart, command_table, table

HERE = Path(__file__).parent
ROUNDS = 3
CLOSEST_ROUNDS = 7
CLOSEST = ("Tickwork", "Agno", "bare loop")
PACKAGES = {
    "bare_loop": "aiohttp msgspec",
    "agno": "agno==3.1.10 openai==3.76.1",
    "openai_agents": "openai-agents==0.28.0",
    "pydantic_ai": "pydantic-ai-slim[openai]==2.82.0",
    "langgraph": "langchain==1.7.1 langchain-openai==1.8.11 langgraph-checkpoint-sqlite==3.1.2",
}
RUNTIMES = {
    "Tickwork": "tickwork",
    "Agno": "agno",
    "OpenAI Agents": "openai_agents",
    "Pydantic AI": "pydantic_ai",
    "LangGraph": "langgraph",
    "LangGraph, SQLite": "langgraph --sqlite",
    "bare loop": "bare_loop",
}
SCENARIOS = {
    "call": ("", "ms_per_call"),
    "streamed": ("--stream --agents 64", "ms_per_call"),
    "turn 200": ("--agents 1 --turns 200", "ms_per_last_call"),
}
MEMORY = "--agents 2000 --turns 3"
SCALE = {
    "1,000 agents": "--agents 1000 --turns 3",
    "100,000 agents": "--agents 100000 --turns 3",
    "200 agents": "",
    "200 agents beside 10,000 waiting": "--waiting 10000",
}
# The drivers get nothing else: no key, no proxy, and every peer's telemetry off.
ENVIRONMENT = {
    "PATH": os.environ.get("PATH", ""),
    "DO_NOT_TRACK": "1",
    "AGNO_TELEMETRY": "false",
    "LANGCHAIN_OPENAI_TCP_KEEPALIVE": "0",
    "LANGSMITH_GATEWAY": "false",
    "LANGSMITH_TRACING": "false",
    "LOGFIRE_SEND_TO_LOGFIRE": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}


def install(folder: Path, packages: list[str]) -> str:
    """The interpreter of an environment that has these packages."""
    python = str(folder / "bin" / "python")
    stamp = folder / "installed"
    if not stamp.exists() or stamp.read_text() != str(packages):
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        uv = ["uv", "pip", "install", "--compile-bytecode", "--reinstall", "--python", python]
        pip = uv if shutil.which("uv") else [python, "-m", "pip", "install"]
        subprocess.run([*pip, "--quiet", *packages], check=True)
        stamp.write_text(str(packages))
    return python


@contextmanager
def mock() -> Iterator[int]:
    with subprocess.Popen(
        [sys.executable, HERE / "mock.py", "50"], stdout=subprocess.PIPE
    ) as server:
        try:
            assert server.stdout
            yield int(server.stdout.readline())
        finally:
            server.kill()


def drive(command: list[str], port: int, flags: str) -> dict[str, float]:
    arguments = [*command, str(port), *flags.split()]
    return json.loads(subprocess.check_output(arguments, env=ENVIRONMENT).splitlines()[-1])


def import_seconds(command: list[str]) -> float:
    """From starting Python until the driver's imports are done."""
    code = f"import os, {Path(command[1]).stem}; os._exit(0)"
    started = time.perf_counter()
    subprocess.run([command[0], "-c", code], cwd=HERE, env=ENVIRONMENT, check=True)
    return time.perf_counter() - started


def first_request_seconds(command: list[str]) -> float:
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(120)
        started = time.perf_counter()
        with subprocess.Popen([*command, str(server.getsockname()[1])], env=ENVIRONMENT) as client:
            try:
                while not (connection := server.accept()[0]).recv(4).startswith(b"POST"):
                    connection.close()
                return time.perf_counter() - started
            finally:
                client.kill()


def command_seconds(python: str) -> dict[str, float]:
    """How long the `tickwork` command takes, beside the least that it could."""
    tickwork = str(Path(python).with_name("tickwork"))
    with tempfile.TemporaryDirectory() as plain, tempfile.TemporaryDirectory() as configured:

        def seconds(home: str, *command: str) -> float:
            environment = ENVIRONMENT | {"TICKWORK_HOME": home}
            started = time.perf_counter()
            subprocess.run(command, cwd=home, env=environment, capture_output=True, check=True)
            return time.perf_counter() - started

        for home in (plain, configured):
            seconds(home, tickwork, "demo")
        Path(configured, "config.toml").write_text('default_model = "ollama/any"')
        commands = {
            "`import click, sqlite3`": (plain, python, "-c", "import click, sqlite3"),
            "`tickwork --help`": (plain, tickwork, "--help"),
            "`tickwork ps`": (plain, tickwork, "ps"),
            "`tickwork ps`, with a config file": (configured, tickwork, "ps"),
        }
        rounds = [{name: seconds(*one) for name, one in commands.items()} for _ in range(11)]
    return {name: median(one[name] for one in rounds) for name in commands}


def main(folder: Path, quick: bool) -> None:
    pythons = {name: install(folder / name, some.split()) for name, some in PACKAGES.items()}
    shutil.rmtree(folder / "tickwork", ignore_errors=True)
    pythons["tickwork"] = install(folder / "tickwork", [str(HERE.resolve().parents[1])])
    commands = {}
    for name, line in RUNTIMES.items():
        driver, *flags = line.split()
        commands[name] = [pythons[driver], f"{HERE}/on_{driver}.py", *flags]
    scale = {name: flags for name, flags in SCALE.items() if not (quick and "100000" in flags)}
    samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    loads = []
    with mock() as port:
        for name, command in commands.items():
            print(f"memory: {name}", file=sys.stderr)
            samples[name]["memory"].append(drive(command, port, MEMORY)["kb_per_agent"])
        for round in range(1, CLOSEST_ROUNDS + 1):
            for name in commands if round <= (1 if quick else ROUNDS) else CLOSEST:
                print(f"round {round}: {name}", file=sys.stderr)
                for scenario, (flags, figure) in SCENARIOS.items():
                    samples[name][scenario].append(drive(commands[name], port, flags)[figure])
                samples[name]["import"].append(import_seconds(commands[name]))
                samples[name]["first request"].append(first_request_seconds(commands[name]))
                loads.append(os.getloadavg()[0])
            for name, flags in scale.items():
                if round <= (1 if "100000" in flags else ROUNDS):
                    for figure, value in drive(commands["Tickwork"], port, flags).items():
                        samples[name][figure].append(value)
            (folder / "samples.json").write_text(json.dumps(samples, indent=1))
    medians = {
        name: {figure: median(values) for figure, values in figures.items()}
        for name, figures in samples.items()
    }
    beside = {name: medians[name] for name in RUNTIMES}
    sections = [
        table(beside, {name: medians[name] for name in scale}),
        command_table(command_seconds(pythons["tickwork"])),
        f"The load average was between {min(loads):.1f} and {max(loads):.1f}.\n",
    ]
    (folder / "peers.md").write_text(text := "\n".join(sections))
    (folder / "peers.svg").write_text(chart(beside))
    print(text)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path("build/benchmarks"))
    parser.add_argument("--quick", action="store_true")
    given = parser.parse_args()
    main(given.folder.resolve(), given.quick)
