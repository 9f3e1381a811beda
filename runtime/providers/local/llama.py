"""`llama/FILE.gguf` and `llama/OWNER/REPOSITORY`: a private llama-server for each model."""

import asyncio
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from tickwork.components.inference import ProviderError, Reply, Request
from tickwork.runtime.config import Capacity
from tickwork.runtime.errors import ConfigError
from tickwork.runtime.providers.endpoints import Endpoint
from tickwork.runtime.providers.models.catalog import ASSUMED_WINDOW, ModelFacts
from tickwork.runtime.providers.protocol import OnText
from tickwork.runtime.providers.remote import Remote

START_SECS = 3600.0  # The server may have to download the model.


def program() -> str:
    path = shutil.which("llama-server")
    if path:
        return path
    raise ConfigError(
        "llama/ models need llama-server on PATH. Install llama.cpp, for example with "
        "`brew install llama.cpp` or `conda install -c conda-forge llama.cpp`."
    )


def _source(name: str) -> list[str]:
    """Return the arguments that tell llama-server where a model is."""
    path = Path(os.path.expanduser(name)).absolute()
    if path.is_file():
        arguments = ["--model", str(path)]
        projector = path.with_name(f"mmproj-{path.name}")  # This file lets the model see images.
        if projector.is_file():
            arguments += ["--mmproj", str(projector)]
        return arguments
    if not name.lower().endswith(".gguf") and re.fullmatch(r"\w[\w.-]*/[\w.-]+(:[\w.-]+)?", name):
        return ["--hf-repo", name]
    raise ConfigError(
        f"There is no model file {path}. Write llama/FILE.gguf (llama//FILE.gguf for "
        "an absolute path), or llama/OWNER/REPOSITORY for a model on Hugging Face."
    )


class Server(Remote):
    """One llama-server process, on a free loopback port, with a random API key."""

    def __init__(self, endpoint: Endpoint, name: str, window: int, slots: int) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        command = [program(), *_source(name), "--host", "127.0.0.1", "--port", str(port)]
        command += ["--jinja", "--parallel", str(slots), "--ctx-size", str(window * slots)]
        key = os.urandom(16).hex()
        super().__init__(replace(endpoint, url=f"http://127.0.0.1:{port}/v1", key=key))
        self._name = name
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-I", "-S", str(Path(__file__).with_name("watchdog.py")), *command],
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            env={**os.environ, "LLAMA_API_KEY": key},
            start_new_session=True,  # Ctrl-C must pause the run before the server stops.
        )

    async def ready(self) -> None:
        deadline = asyncio.get_running_loop().time() + START_SECS
        while (await self.ask(f"llama/{self._name}", "/health"))[0] != 200:
            if self.process.poll() is not None or asyncio.get_running_loop().time() > deadline:
                self._log.seek(0)
                lines = self._log.read().decode(errors="replace").strip().splitlines()
                last = "\n  ".join(lines[-6:])
                raise ConfigError(f"llama-server could not start {self._name}:\n  {last}")
            await asyncio.sleep(0.1)

    async def aclose(self) -> None:
        if self.process.stdin:
            self.process.stdin.close()
        self._log.close()
        await super().aclose()
        await asyncio.to_thread(self.process.wait)


class Llama(Remote):
    """Starts a model's server on first use, and restarts it if it dies."""

    def __init__(
        self, endpoint: Endpoint, tables: Callable[[str], tuple[Capacity, Capacity]]
    ) -> None:
        super().__init__(endpoint)
        self._tables = tables
        self._servers: dict[str, Server] = {}
        self._starting: dict[str, asyncio.Lock] = {}

    async def inspect(self, model: str) -> ModelFacts:
        server = await self._server(model)
        return await server.inspect(model)

    async def complete(self, request: Request, on_text: OnText | None) -> Reply:
        try:
            server = await self._server(request.model)
        except ConfigError as error:
            raise ProviderError(str(error), "outage") from None
        return await server.complete(request, on_text)

    async def aclose(self) -> None:
        await asyncio.gather(*(self._servers.pop(model).aclose() for model in list(self._servers)))

    async def _server(self, model: str) -> Server:
        async with self._starting.setdefault(model, asyncio.Lock()):
            server = self._servers.get(model)
            if server:
                if server.process.poll() is None:
                    return server
                await self._servers.pop(model).aclose()
            own, shared = self._tables(model)
            window = own.context_window or shared.context_window or ASSUMED_WINDOW
            slots = own.max_concurrent or shared.max_concurrent or 1
            name = model.partition("/")[2]
            server = self._servers[model] = Server(self.endpoint, name, window, slots)
            try:
                await server.ready()
            except BaseException:
                self._servers.pop(model, None)
                await server.aclose()
                raise
            return server
