"""What takes a real process: signals, pipes and a terminal."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from support.model_server import call
from support.waiting import wait_for


def test_help_imports_no_command():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "tickwork", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "replay" in done.stdout and "click" in done.stderr
    assert not any(heavy in done.stderr for heavy in ("pydantic", "rich", "asyncio"))


def stalling(user, then="done"):
    """A model whose first call never returns."""
    called = threading.Event()

    def model(seen):
        if not called.is_set():
            called.set()
            user.server.closing.wait()
        return then

    user.serve(model)
    return called


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_pauses_the_run_and_prints_how_to_go_on(user, number, code):
    called = stalling(user)
    process = user.start("run", user.blueprint(), "-t", "x", "--id", "r", "--json")
    assert called.wait(120)
    process.send_signal(number)
    out, err = process.communicate(timeout=120)
    assert (process.returncode, json.loads(out)["status"]) == (code, "paused")
    assert err.endswith("  tickwork resume r\n")
    assert user("resume", "r").stdout == "done\n"


def signalled_while_paying(user, *arguments):
    """Start a run whose command goes on until the file `go` exists, and send it SIGTERM."""
    command = "touch began; until [ -e go ]; do sleep 0.05; done; echo PAID"
    user.serve(lambda seen: seen.results[-1] if seen.results else call("shell", command=command))
    name = user.blueprint('[stages.s]\navailable_tools = ["shell"]')
    process = user.start("run", name, *arguments, "--id", "r", "--allow", "shell")
    wait_for(Path("began").exists, "the command")
    process.send_signal(signal.SIGTERM)
    assert any("Waiting up to 25 seconds for shell" in line for line in process.stderr)
    return process


@pytest.mark.parametrize(
    ("arguments", "id"), [(("-t", "x"), "r"), (("--tasks", "rows.jsonl"), "r:1")]
)
def test_a_signal_lets_a_command_finish(user, arguments, id):
    Path("rows.jsonl").write_text('{"task": "x"}\n')
    process = signalled_while_paying(user, *arguments)
    Path("go").touch()
    assert process.wait(120) == 143
    result = json.loads(user("resume", id, "--json").stdout)
    assert (result["output"].strip(), result["warnings"]) == ("PAID", [])


def test_a_second_signal_does_not_wait_and_the_result_says_what_is_unknown(user):
    process = signalled_while_paying(user, "-t", "x")
    process.send_signal(signal.SIGINT)
    assert process.wait(120) == -signal.SIGINT
    (warning,) = json.loads(user("resume", "r", "--json").stdout)["warnings"]
    assert "a call of shell was stopped while it ran" in warning


def test_rows_run_before_their_pipe_ends_and_ctrl_c_does_not_wait_for_it(user):
    called = stalling(user)
    process = user.start("run", user.blueprint(), "--tasks", "-", stdin=subprocess.PIPE)
    print('{"task": "a"}', file=process.stdin, flush=True)
    assert called.wait(120)
    process.send_signal(signal.SIGINT)
    assert process.wait(120) == 130
    assert "tickwork run bp --tasks - --id " in process.stderr.read()


def test_a_run_outlives_the_reader_of_its_progress_in_any_locale(user):
    server = user.serve("日本")
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    process = user.start("run", user.blueprint(), "-t", "-", stdin=subprocess.PIPE, env=ascii_only)
    process.stderr.close()
    process.stdin.write("Café")
    process.stdin.close()
    assert (process.stdout.read(), process.wait(120)) == ("日本\n", 0)
    assert "Café" in server.seen[0].text


def test_a_closed_output_ends_the_command_quietly(user):
    reader, writer = os.pipe()
    os.close(reader)
    process = user.start("schema", stdout=writer)
    os.close(writer)
    assert (process.stderr.read(), process.wait(120)) == ("", 141)


def test_the_live_tree_fits_the_screen_however_many_workers_there_are(user):
    user.serve(lambda seen: user.server.closing.wait() and "late")
    text = '[stages.split]\nmode = "fan_out"\nitems_from = { input = "task" }\nmax_workers = 2000\n'
    name = user.blueprint(text + 'worker_stage = "scan"\n[stages.scan]\nallow_as_worker = true')
    items = [{"id": f"[bold]\x1b]0;w{n}", "context": "x"} for n in range(2000)]
    terminal = user.terminal("run", name, "-t", json.dumps(items, separators=(",", ":")))
    terminal.expect(r"bp +split +0/2,000 done")
    terminal.expect(r"├ \[bold\]\\x1b\]0;w0 +scan +thinking +\d+% +0")
    terminal.expect("└ 1,986 more")
    terminal.process.send_signal(signal.SIGINT)
    assert terminal.wait() == 130
    assert b"\x1b]" not in terminal.raw
    assert terminal.raw.rfind(b"\x1b[?25h") > terminal.raw.rfind(b"\x1b[?25l")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_script_goes_on_after_its_whole_process_group_gets_a_signal(user, number):
    code = """
await shell("echo once >> log")
await write_file("computing", "")
total = 0
for _ in range(2 * 10**7):
    total += 1
total"""
    user.serve(lambda seen: seen.results[-1] if seen.results else call("run_code", code=code))
    name = user.blueprint(tools=["run_code", "shell", "write_file"])
    process = user.start("run", name, "-t", "x", "--id", "r", "--allow", "*", process_group=0)
    wait_for(Path("computing").exists, "the script")
    time.sleep(0.3)
    os.killpg(process.pid, number)
    process.communicate(timeout=120)
    # A kill may come before the write's result is stored, and then its outcome is unknown.
    output = user("resume", "r").stdout
    assert output == "20000000\n" or (number == signal.SIGKILL and "Outcome unknown" in output)
    assert Path("log").read_text() == "once\n"
