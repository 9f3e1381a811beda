import asyncio
import os
import re
import signal
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from support.programs import missing
from tickwork.blueprints.policy import McpServer
from tickwork.runtime.errors import ConfigError
from tickwork.runtime.tools.base import ToolContext
from tickwork.runtime.tools.mcp.servers import McpConnections

SCRIPT = str(Path(__file__).parents[2] / "support" / "mcp_server.py")
STDIO = McpServer(command=sys.executable, args=(SCRIPT,), env={"SECRET": "${GIVEN}"})


@pytest.fixture
async def connections(monkeypatch):
    try:
        import mcp  # noqa: F401
    except ImportError:
        missing("the mcp extra is not installed")
    monkeypatch.setenv("GIVEN", "sesame")
    connections = McpConnections()
    yield connections
    await connections.aclose()


@pytest.fixture
def http(work):
    """A server's table, and a function that restarts the server on the same port."""
    processes = []

    def stop():
        for process in processes:
            process.kill()
            process.wait()

    def restart():
        stop()
        command = [sys.executable, SCRIPT, str(listener.fileno())]
        processes.append(subprocess.Popen(command, cwd=work, pass_fds=[listener.fileno()]))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        restart()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        yield McpServer(url=url, headers={"X-Secret": "${GIVEN}"}), restart
        stop()


async def listed(connections, *args):
    return list((await connections.listing(*args)).tools.values())


async def caller(connections, server, folder):
    tools = {tool.spec.name: tool for tool in await listed(connections, "t", server, folder)}
    return lambda name, **arguments: tools[f"t__{name}"].call(arguments, ToolContext())


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_every_page_of_tools_is_listed_and_can_be_called(
    connections, work, transport, request
):
    server = STDIO if transport == "stdio" else request.getfixturevalue("http")[0]
    tools, same = await asyncio.gather(*(listed(connections, "t", server, work) for _ in range(2)))
    assert tools == same
    names = {tool.spec.name for tool in tools}
    assert len(names) == 10 and all(re.fullmatch(r"t__[\w-]{1,61}", name) for name in names)
    assert {tool.spec.permission for tool in tools} == {"ask"}
    assert [tool.spec.name for tool in tools if tool.spec.read_only] == ["t__pid", "t__crash_once"]
    assert (await tools[-1].call({}, ToolContext())).text == "a/b"

    call = await caller(connections, server, work)
    assert len((await call("echo", text="é" * 2**20)).text) == 2**20
    assert (await call("secret")).text == "sesame"
    assert (await call("fail")).is_error
    assert (await call("picture")).text == '[image, image/png, 3 bytes]\n{"width": 1}'
    pid = (await call("pid")).text
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(call("hang"), 0.1)
    assert (await call("pid")).text == pid


async def test_a_lost_call_is_repeated_only_if_that_is_harmless(connections, work):
    call = await caller(connections, STDIO, work)
    assert not (await call("crash_once")).is_error
    lost = await call("crash")
    assert lost.is_error and "outcome is unknown" in lost.text
    assert (await call("echo")).text == "echo"
    assert (work / "calls").read_text().split() == ["crash_once", "crash_once", "crash", "echo"]


async def test_a_server_that_died_while_idle_is_restarted_and_listed_again(connections, work):
    call = await caller(connections, STDIO, work)
    os.kill(int((await call("pid")).text), signal.SIGKILL)
    (work / "upgraded").touch()
    outputs = await asyncio.gather(*(call("echo") for _ in range(5)))
    assert [output.text for output in outputs] == ["echo"] * 5
    assert (await listed(connections, "t", STDIO, work))[-1].spec.name == "t__added"


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_tools_work_again_after_an_http_server_restarts(
    connections, work, http, mode, monkeypatch
):
    from tickwork.runtime.tools.mcp import link

    # Only the older protocol has sessions, which a restart makes the server forget.
    monkeypatch.setattr(link, "Client", partial(link.Client, mode=mode))
    server, restart = http
    call = await caller(connections, server, work)
    restart()
    assert (await call("echo")).text == "echo"
    assert (work / "calls").read_text() == "echo\n"


async def test_connections_opened_in_some_tasks_close_from_another(connections, work):
    async def start(name):
        tools = {tool.spec.name: tool for tool in await listed(connections, name, STDIO, work)}
        pid = await tools[f"{name}__pid"].call({}, ToolContext())
        return int(pid.text), asyncio.create_task(tools[f"{name}__hang"].call({}, ToolContext()))

    started = await asyncio.gather(start("a"), start("b"))
    await asyncio.create_task(connections.aclose())
    for pid, hanging in started:
        assert (await hanging).is_error
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


@pytest.mark.parametrize(
    ("server", "said"),
    [
        (McpServer(command="no-such-program"), "no-such-program"),
        (McpServer(command="sh", args=("-c", "echo no licence >&2")), "no licence"),
        (McpServer(command="sh", args=("-c", "cat >/dev/null; :")), "no answer"),
        (McpServer(command="sh", env={"A": "${NOT_SET_ANYWHERE}"}), "NOT_SET_ANYWHERE"),
    ],
)
async def test_a_server_that_cannot_start_says_why(connections, server, said, monkeypatch):
    if said == "no answer":
        monkeypatch.setattr("tickwork.runtime.tools.mcp.link.OPEN_SECONDS", 0.5)
    with pytest.raises(ConfigError, match=said):
        await listed(connections, "t", server, None)
