"""The examples of a call that waits and of an approval, run as their users would."""

import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest
import tomli_w

from support.model_server import ModelServer, call
from support.services import free_port
from support.waiting import wait_for

EXAMPLES = Path(__file__).parents[2] / "examples"


@contextmanager
def configured(folder, first_call):
    """The options for a model that makes this call, and then answers with its result."""
    with ModelServer(lambda seen: (seen.results or [first_call])[-1]) as server:
        config = {"default_model": "lab/m", "providers": {"lab": server.provider()}}
        (folder / "config.toml").write_text(tomli_w.dumps(config))
        yield ["--config", str(folder / "config.toml")]


@contextmanager
def service(http, folder, *options):
    def is_up():
        with suppress(httpx.TransportError):
            return http.get("/docs")

    command = [sys.executable, EXAMPLES / "render_webhook.py", *options]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            wait_for(is_up, "the service")
            yield process
        finally:
            process.kill()


def test_a_webhook_finishes_a_job_after_the_service_was_killed(tmp_path):
    port = str(free_port())
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False)
    with client as http, configured(tmp_path, call("render", scene="intro")) as options:
        with service(http, tmp_path, "--port", port, *options) as process:
            assert http.post("/orders?scene=intro").json()["status"] == "waiting"
            callback = process.stdout.readline().split()[-1]
        with service(http, tmp_path, "--port", port, *options):
            assert http.post(callback, json={"frames": 240}).json() == {"report": '{"frames": 240}'}
            assert http.post(callback, json={"frames": 1}).status_code == 409


@pytest.mark.parametrize(
    ("amount", "typed", "said"),
    [
        (20, "", "Refunded 20.00 on A1."),
        (250, "250", "Refunded 250.00 on A1."),
        (250, "150", "Refunded 150.00 on A1."),
        (250, "0", "The user declined this call."),
    ],
)
def test_a_manager_decides_only_a_large_refund(tmp_path, amount, typed, said):
    with configured(tmp_path, call("refund", order="A1", amount=amount)) as options:
        command = [sys.executable, EXAMPLES / "approve_refunds.py", "Refund it.", *options]
        done = subprocess.run(command, input=typed, capture_output=True, text=True)
    assert done.stdout.strip().endswith(said), done.stderr
    assert ("over 100 euros" in done.stdout) == (amount > 100)
