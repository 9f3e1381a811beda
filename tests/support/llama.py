"""Fixtures for tests on a real model. `scripts/fetch-model` prints a TICKWORK_TEST_MODEL.

Import the fixtures into a test module. `llama_model` is an id that starts a server of its own;
`llama_server` is one that is already running, for any dialect but Gemini's.
"""

import os
import socket
import subprocess
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.programs import missing, require

WINDOW = 4096


def model_file():
    require("llama-server")
    path = os.environ.get("TICKWORK_TEST_MODEL", "")
    if not Path(path).is_file():
        missing("TICKWORK_TEST_MODEL names no file; scripts/fetch-model prepares one")
    return path


@dataclass
class LlamaServer:
    url: str

    def provider(self, api="openai-chat", **keys):
        """The `[providers.NAME]` table that reaches this server."""
        url = self.url + ("" if api == "anthropic" else "/v1")
        return {"api": api, "base_url": url, "max_concurrent": 1, **keys}


@pytest.fixture
def llama_model():
    return f"llama/{model_file()}"


@pytest.fixture(scope="module")
def llama_server(tmp_path_factory):
    model, log = model_file(), tmp_path_factory.mktemp("llama") / "server.log"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --ctx-size {WINDOW} --parallel 1 --jinja".split()
    with log.open("wb") as output:
        process = subprocess.Popen(
            ["llama-server", "--model", model, *options], stdout=output, stderr=output
        )
    try:
        url, deadline = f"http://127.0.0.1:{port}", time.monotonic() + 120
        while not _healthy(url):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield LlamaServer(url)
    finally:
        process.kill()
        process.wait()


def _healthy(url):
    try:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/health").close()
    except OSError:
        return False
    return True
