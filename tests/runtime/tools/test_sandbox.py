"""`namespace` runs under real bubblewrap. `container` runs against a stand-in for the engine."""

import asyncio
import fcntl
import socket
import subprocess
import sys

import pytest

from support.programs import missing, require
from tickwork.blueprints.policy import Sandbox
from tickwork.runtime.tools.shell.sandbox import ENGINE_VARIABLE, check_sandbox

ENGINE = """#!/bin/sh
echo "$@" >> "$0.calls"
[ "$1" = run ] || exit 0
while [ "$1" != -c ]; do shift; done
exec sh "$@"
"""


@pytest.fixture
def namespace():
    require("bwrap")
    if reason := check_sandbox(Sandbox(kind="namespace")):
        missing(reason)
    return lambda **keys: {"sandbox": Sandbox(kind="namespace", **keys)}


@pytest.fixture
def engine_calls(tmp_path, monkeypatch):
    engine = tmp_path / "engine"
    engine.write_text(ENGINE)
    engine.chmod(0o755)
    monkeypatch.setenv(ENGINE_VARIABLE, str(engine))
    return lambda: (tmp_path / "engine.calls").read_text().splitlines()


async def cancel_once_started(coroutine, work):
    task = asyncio.create_task(coroutine)
    async with asyncio.timeout(10):
        while not (work / "started").exists():
            await asyncio.sleep(0.01)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_only_the_workdir_and_writable_mounts_can_be_changed(call, work, namespace):
    for name in ("data", "cache"):
        (work.parent / name).mkdir()
    (work.parent / "data/in").write_text("given")
    command = "cat ../data/in > out; touch ../beside ../data/new ../cache/new; test ! -w /usr"
    output = await call("shell", namespace(mounts=("../data", "../cache:rw")), command=command)
    assert not output.is_error and "Read-only" in output.text
    files = {
        str(path.relative_to(work.parent)) for path in work.parent.rglob("*") if path.is_file()
    }
    assert files == {"data/in", "cache/new", "work/out"}
    assert (work / "out").read_text() == "given"


@pytest.mark.parametrize("network", [True, False])
async def test_the_network_can_be_taken_away(call, namespace, network):
    require("bash")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = f": > /dev/tcp/127.0.0.1/{listener.getsockname()[1]}"
        output = await call("shell", namespace(network=network), command=command)
    assert output.is_error != network


async def test_cancelling_ends_even_a_process_that_left_its_group(call, work, namespace):
    command = "setsid flock lock sh -c 'touch started; sleep 20' & wait"
    await cancel_once_started(call("shell", namespace(), command=command), work)
    with (work / "lock").open() as lock:
        await asyncio.wait_for(asyncio.to_thread(fcntl.flock, lock, fcntl.LOCK_EX), 10)


@pytest.mark.parametrize("kind", ["namespace", "container"])
async def test_an_unavailable_sandbox_is_never_skipped_silently(call, work, monkeypatch, kind):
    monkeypatch.setenv("PATH", str(work))
    monkeypatch.delenv(ENGINE_VARIABLE, raising=False)
    output = await call("shell", {"sandbox": Sandbox(kind=kind, image="a")}, command=": > ran")
    assert output.is_error and "on PATH" in output.text
    assert not (work / "ran").exists()
    lenient = Sandbox(kind=kind, image="a", on_unavailable="warn")
    output = await call("shell", {"sandbox": lenient}, command=": > ran")
    assert "without a sandbox" in output.warning
    assert (work / "ran").exists()


def test_the_check_says_what_is_wrong(engine_calls, tmp_path):
    assert "image" in check_sandbox(Sandbox(kind="container"))
    assert "SOURCE" in check_sandbox(Sandbox(kind="container", image="a", mounts=("a:b:c",)))
    (tmp_path / "engine").write_text("#!/bin/sh\necho no daemon >&2; exit 1")
    assert "no daemon" in check_sandbox(Sandbox(kind="container", image="a"))


async def test_a_container_gets_its_limits_and_is_removed_on_cancel(call, work, engine_calls):
    sandbox = Sandbox(kind="container", image="debian", network=False, mounts=("/srv/a:/a",))
    command = "touch started; sleep 20"
    await cancel_once_started(call("shell", {"sandbox": sandbox}, command=command), work)
    _, run, removal = engine_calls()
    for part in ("--network none", f"--volume {work}:{work}:rw", "--volume /srv/a:/a:ro"):
        assert part in run
    assert run.endswith(f"debian -c {command}")
    assert f"--name {removal.removeprefix('rm --force ')} " in run


async def test_a_container_is_removed_after_a_crash(work, engine_calls):
    program = """
import asyncio, os
from tickwork.blueprints.policy import Sandbox
from tickwork.runtime.tools.base import ToolContext
from tickwork.runtime.tools.shell.shell import shell
async def main():
    context = ToolContext(workdir=".", sandbox=Sandbox(kind="container", image="debian"))
    call = asyncio.create_task(shell(context, "touch started; sleep 20"))
    while not os.path.exists("started"):
        await asyncio.sleep(0.02)
    os.kill(os.getpid(), 9)
asyncio.run(main())
"""
    assert subprocess.run([sys.executable, "-c", program], cwd=work, timeout=30).returncode == -9
    async with asyncio.timeout(10):
        while not engine_calls()[-1].startswith("rm --force tickwork-"):
            await asyncio.sleep(0.02)
