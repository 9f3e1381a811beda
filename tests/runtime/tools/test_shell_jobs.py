"""Commands that hang, draw on a terminal, or are left running."""

import asyncio
import os
import re
import subprocess
import sys

import pytest

from support.windows import Session, stage
from tickwork.testing import call

SERVER = "echo $$ > pid; echo up; until [ -e go ]; do sleep 0.02; done; echo served; sleep 60"


def shell(agent, command, **more):
    return agent.ask(call("shell", command=command, **more))


def session(work, more="", allow=("shell",)):
    return Session(stage(tools=["shell"], more=more), workdir=work, allow=list(allow))


async def ended(work):
    command = ["ps", "-o", "stat=", "-p", (work / "pid").read_text().strip()]
    async with asyncio.timeout(10):
        while subprocess.run(command, capture_output=True).stdout.strip()[:1] not in (b"", b"Z"):
            await asyncio.sleep(0.02)


@pytest.mark.parametrize(
    ("setting", "arguments"),
    [
        ("tool_timeout_secs = 1", {}),
        ("", {"timeout": 1}),
        ("tool_timeout_secs = 1", {"timeout": 99}),
    ],
)
def test_a_command_past_its_time_gives_its_output_so_far(work, setting, arguments):
    with session(work, setting) as agent:
        result = shell(agent, "echo $((40 + 2)) passed; sleep 60", **arguments)
    assert result.is_error and result.text.startswith("42 passed\n[Stopped after 1 seconds")


async def test_git_waits_for_no_editor_or_password(call, monkeypatch):
    for name in ("EDITOR", "GIT_EDITOR", "GIT_ASKPASS"):
        monkeypatch.setenv(name, "touch asked; false")
    git = "git -c user.name=A -c user.email=a@example.com"
    command = (
        f"git init -q; {git} commit -qm one --allow-empty; {git} commit -q --amend --allow-empty"
    )
    assert (await call("shell", command=f"{command} && ls && echo $GIT_ASKPASS")).text == "\n"


@pytest.mark.parametrize(
    ("printed", "shown"),
    [
        ("\x1b[2m10:00\x1b[0m \x1b[1;31mFAIL\x1b(B\x1b[m\n", "10:00 FAIL\n"),
        ("a\n 10%\r 50%\r100%\r\nb\n", "a\n100%\nb\n"),
        ("1/2\x1b[2K\x1b[1G2/2\n", "2/2\n"),
        ("top\na 1\nb 1\n\x1b[2Aa 2\nb 2\n", "top\na 2\nb 2\n"),
        ("\x1b]8;;http://a\x1b\\link\x1b]8;;\x07 |\b/\bdone", "link done"),
        ("kept\r\nas it is\r\n", "kept\r\nas it is\r\n"),
    ],
)
async def test_output_is_what_a_terminal_would_have_left(call, work, printed, shown):
    (work / "out").write_bytes(printed.encode())
    assert (await call("shell", command="cat out")).text == shown


async def test_a_job_started_with_an_ampersand_survives_printing(call, work):
    await call(
        "shell", command="(until [ -e go ]; do sleep 0.02; done; seq 99999 && touch alive) &"
    )
    (work / "go").touch()
    async with asyncio.timeout(10):
        while not (work / "alive").exists():
            await asyncio.sleep(0.02)


def start_server(agent):
    return re.search(r"job (\w+) is running", shell(agent, SERVER, background=True).text)[1]


def test_a_background_job_gives_its_new_output_until_it_is_stopped(work):
    with session(work) as agent:
        job = start_server(agent)
        (work / "go").touch()
        waited = shell(agent, "output", job=job, timeout=1)
        assert waited.text.endswith(f"served\n[job {job} is still running]") and not waited.is_error
        assert "no new output" in shell(agent, "output", job=job).text
        assert shell(agent, "touch ran", job=job).is_error and not (work / "ran").exists()
        assert "stopped" in shell(agent, "stop", job=job).text
        agent.wait(ended(work))
        assert "no job other" in shell(agent, "output", job="other").text


def test_reading_a_job_needs_no_approval_and_gives_its_exit_code(work):
    source = '[safe_commands]\nshell = ["false"]\n' + stage(tools=["shell"])
    world = {"config": {"safe_commands": {"shell": ["false"]}}}
    with Session(source, workdir=work, world=world, unattended=True) as agent:
        job = re.search(r"job (\w+)", shell(agent, "false", background=True).text)[1]
        assert "ended: exit code 1" in shell(agent, "output", job=job, timeout=30).text
        assert "approval" in shell(agent, "touch ran", job="").text


@pytest.mark.parametrize("how", ["answer", "cancel"])
def test_a_background_job_ends_with_its_run(work, how):
    with session(work) as agent:
        start_server(agent)
        agent.reply("Done.") if how == "answer" else agent.wait(agent.run.cancel())
        agent.wait(ended(work))


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize(
    "command", [SERVER, f"timeout 60 sh -c '{SERVER}'; echo"], ids=["plain", "in its own group"]
)
async def test_a_command_does_not_outlive_a_crash(work, command, background):
    program = f"""
import asyncio, os
from tickwork.runtime.tools.base import ToolContext
from tickwork.runtime.tools.shell.shell import shell
async def main():
    context = ToolContext(workdir=".")
    call = asyncio.create_task(shell(context, {command!r}, background={background}))
    while not (os.path.exists("pid") and os.path.getsize("pid")):
        await asyncio.sleep(0.02)
    os.kill(os.getpid(), 9)
asyncio.run(main())
"""
    assert subprocess.run([sys.executable, "-c", program], cwd=work, timeout=30).returncode == -9
    await ended(work)


def descriptors_and_children():
    listing = subprocess.run(["ps", "-A", "-o", "ppid="], capture_output=True, text=True)
    return len(os.listdir("/dev/fd")), listing.stdout.split().count(str(os.getpid()))


@pytest.mark.parametrize("background", [False, True])
async def test_a_command_that_has_ended_keeps_no_descriptor_or_process(call, background):
    descriptors, children = descriptors_and_children()
    for _ in range(5):
        assert "hello" in (await call("shell", command="echo hello", background=background)).text
    async with asyncio.timeout(10):
        while (now := descriptors_and_children())[0] > descriptors or now[1] > children:
            await asyncio.sleep(0.02)


def test_what_an_ended_job_left_running_lasts_until_the_run_ends(work):
    with session(work) as agent:
        command = f"sh -c '{SERVER}' > log 2>&1 &"
        assert "has ended" in shell(agent, command, background=True).text
        waited = shell(agent, "touch go; until grep served log; do sleep 0.02; done", timeout=10)
        assert waited.text == "served\n"
        agent.reply("Done.")
        agent.wait(ended(work))
