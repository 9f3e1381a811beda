"""A world's connection to Temporal."""

import asyncio
import logging
import os
import secrets
from datetime import timedelta
from functools import cache
from pathlib import Path

from temporalio.client import Client
from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig
from temporalio.service import RPCError, TLSConfig

from tickwork.components import events as ev
from tickwork.components.agent import RunState
from tickwork.runtime.cluster.workflow import WAKE, WORKFLOW, Order
from tickwork.runtime.config import Cluster
from tickwork.runtime.core.active_run import HostOptions
from tickwork.runtime.errors import ClusterError, ConfigError, os_errors
from tickwork.runtime.store.cluster import ClusterStore
from tickwork.runtime.store.connection import StoreThread

PATIENCE = 30.0  # Temporal has this many seconds to answer.


@cache
def _runtime() -> Runtime:
    """Return a runtime that sends Temporal's own log to ours, and not to the terminal."""
    forwarding = LogForwardingConfig(logging.getLogger("tickwork.temporal"))
    logs = LoggingConfig(LoggingConfig.default.filter, forwarding)
    return Runtime(telemetry=TelemetryConfig(logging=logs))


def _tls(settings: Cluster) -> TLSConfig | bool:
    def read(key: str) -> bytes | None:
        name = getattr(settings, key)
        with os_errors(f"cluster.{key}: cannot read {name}", ConfigError):
            return Path(name).expanduser().read_bytes() if name else None

    config = TLSConfig(
        server_root_ca_cert=read("tls_ca_file"),
        domain=settings.tls_server_name,
        client_cert=read("tls_cert_file"),
        client_private_key=read("tls_key_file"),
    )
    implied = config != TLSConfig() or settings.api_key_env is not None
    enabled = implied if settings.tls is None else settings.tls
    return config if enabled else False


def _api_key(variable: str | None) -> str | None:
    key = os.environ.get(variable, "").strip() if variable else None
    if key is not None and not (key and key.isascii() and key.isprintable()):
        raise ConfigError(
            "the variable that cluster.api_key_env names holds no key. "
            "Set it, and give its name there rather than the key itself."
        )
    return key


def has_files(workdir: str | None) -> bool:
    if workdir is None:
        return False
    with os_errors(f"cannot read the workdir {workdir}"), os.scandir(workdir) as entries:
        return any(entries)


class TemporalClient:
    """Submits runs to Temporal, and wakes workers for them.

    A worker is woken while this world still owns the run, and waits for its release. So a process
    that dies between the two steps cannot leave a change that no worker hears of.
    """

    def __init__(self, settings: Cluster, db: StoreThread) -> None:
        if not isinstance(db.store, ClusterStore):
            raise ConfigError("a cluster's runs need its store. Use the URL in cluster.store.")
        self.settings = settings
        self.store = db.store
        self._db = db
        self._client: Client | None = None
        self._connecting = asyncio.Lock()

    def failure(self, error: BaseException) -> ClusterError:
        reason = str(error) or f"no answer in {PATIENCE:g} seconds"
        return ClusterError(
            f"Temporal at {self.settings.address} failed: {reason}\nCheck that it is running, "
            "and the address, namespace, TLS and API key under [cluster] in the config."
        )

    async def client(self) -> Client:
        settings = self.settings
        async with self._connecting:
            if self._client is None:
                tls = _tls(settings)
                key = _api_key(settings.api_key_env)
                try:
                    async with asyncio.timeout(PATIENCE):
                        self._client = await Client.connect(
                            settings.address,
                            namespace=settings.namespace,
                            tls=tls,
                            api_key=key,
                            runtime=_runtime(),
                        )
                except (RuntimeError, ValueError, TimeoutError) as error:
                    raise self.failure(error) from None
        return self._client

    async def wake(self, id: str, queue: str) -> None:
        """Have a worker look at the run, after any activity that is running."""
        client = await self.client()
        takeover = self.settings.takeover_secs
        try:
            await client.start_workflow(
                WORKFLOW,
                Order(id, takeover),
                id=f"{queue}/{id}",
                task_queue=queue,
                start_signal=WAKE,
                task_timeout=timedelta(seconds=min(takeover, 10)),
                rpc_timeout=timedelta(seconds=PATIENCE),
            )
        except RPCError as error:
            raise self.failure(error) from None

    async def submit(self, id: str, launch: ev.Launch, host: HostOptions) -> ev.Submitted:
        """Announce a new run whose id this world has reserved. On failure the id is free again."""
        queue = self.settings.task_queue
        try:
            filled = has_files(launch.workdir)
            await self.wake(id, queue)
        except BaseException:
            await asyncio.shield(self._db(lambda store: store.release(id)))
            raise
        return ev.Submitted(queue, secrets.token_hex(6), host.batch_account, filled)

    async def wake_parent(self, run: RunState) -> None:
        if run.submitted and run.submitted.parent:
            await self.wake(run.submitted.parent, run.submitted.queue)

    async def announce(self, run: RunState) -> None:
        """Wake a worker for a run that this world has claimed.

        Call this before changing the run.
        """
        assert run.submitted
        await self.wake(run.id, run.submitted.queue)
