import asyncio
import os
import signal
import subprocess

import pytest

from tickwork.components.text import size
from tickwork.runtime.config import Config
from tickwork.runtime.tools.base import MAX_BYTES


def running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return bool(state.strip()) and not state.strip().startswith(b"Z")


async def test_a_command_runs_in_the_workdir_with_no_input(call, work):
    output = await call("shell", command="cat; pwd; echo warned >&2; printf 'caf\\351'")
    assert (output.text, output.is_error) == (f"{work}\nwarned\ncaf\ufffd", False)


async def test_a_failure_is_an_error_with_its_output_and_code(call):
    output = await call("shell", command="echo no; exit 3")
    assert (output.text, output.is_error) == ("no\n[exit code 3]", True)


async def test_credentials_reach_neither_a_command_nor_the_facts(call, monkeypatch):
    names = ("OPENAI_API_KEY", "GH_TOKEN", "PGPASSWORD", "AWS_SECRET_ACCESS_KEY", "npm_auth")
    names += ("LAB", "HOOK")
    for name in names:
        monkeypatch.setenv(name, "made-up-value")
    monkeypatch.setenv("DATABASE_URL", "postgres://me:made-up-value@db/app")
    monkeypatch.setenv("GIT_AUTHOR_NAME", "Ada")
    webhook = {"url": "http://127.0.0.1:9/", "secret_env": "HOOK"}
    given = {"config": Config(providers={"lab": {"api_key_env": "LAB"}}, webhook=webhook)}
    shown = " ".join(f"${name}" for name in (*names, "DATABASE_URL", "GIT_AUTHOR_NAME"))
    assert (await call("shell", given, command=f"echo {shown}")).text == "Ada\n"
    leaked = "made-up-value" in (await call("environment_info", given)).text
    assert not leaked


async def test_a_background_job_does_not_hold_the_call_open(call):
    output = await asyncio.wait_for(call("shell", command="sleep 60 & echo $!"), 10)
    assert running(int(output.text))
    os.kill(int(output.text), signal.SIGKILL)


@pytest.mark.parametrize("form", ["{}", "timeout 60 sh -c '{}'; echo"])
async def test_cancelling_kills_all_that_the_command_started(call, work, form):
    command = form.format("sleep 60 & echo $! > a; mv a pid; wait")
    task = asyncio.create_task(call("shell", command=command))
    async with asyncio.timeout(10):
        while not (work / "pid").exists():
            await asyncio.sleep(0.01)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        while running(int((work / "pid").read_text())):
            await asyncio.sleep(0.01)


async def test_a_flood_keeps_its_head_and_tail_cut_between_characters(call):
    command = "echo FIRST; yes 😀😀😀😀😀😀😀😀😀 | head -n 700000; echo LAST"
    text = (await call("shell", command=command)).text
    assert MAX_BYTES - 1000 < size(text) <= MAX_BYTES
    assert (text[:6], text[-5:]) == ("FIRST\n", "LAST\n")
    assert (text.count("bytes left out"), text.count("\ufffd")) == (1, 0)


async def test_the_facts_tools_need_no_workdir(call):
    for name in ("current_time", "system_info", "locale_info", "environment_info"):
        assert not (await call(name, {"workdir": None})).is_error
    assert (await call("which_command", command="sh")).text.endswith("/sh")
    assert "not on PATH" in (await call("which_command", command="no-such-program")).text
