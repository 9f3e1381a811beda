"""Calling the operator's address when a run ends or needs a person.

What is due is read from the store, and a file lists what has been delivered. So a call is made at
least once, whichever process ran the run, and whenever this one stops.
"""

import asyncio
import base64
import hashlib
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import httpx
import msgspec
from standardwebhooks import Webhook as Signer

from tickwork.blueprints.errors import TickworkError
from tickwork.blueprints.variables import is_variable_name
from tickwork.runtime.config import Webhook
from tickwork.runtime.errors import ConfigError, UnknownRun, os_errors
from tickwork.runtime.log import log
from tickwork.runtime.results import ENDED, RunInfo, result_of
from tickwork.runtime.run import state_of
from tickwork.runtime.server.wire import encode
from tickwork.runtime.world import World

# These five are in seconds.
POLL = 0.5  # The shortest time between two looks at the store.
LATE = 60.0  # A run may appear in the store this long after its start.
TIMEOUT = 15.0  # The time for one call.
LONGEST_WAIT = 600.0  # The longest time between two tries of a call.
GIVE_UP = 3 * 24 * 3600.0  # A call that has failed for this long is dropped.
PAGE = 200  # This many runs are read at a time.
AT_ONCE = 8  # This many calls may be in flight.


class _Ledger(msgspec.Struct):
    since: float  # Every run that changed later is in `runs`, or has not been seen yet.
    runs: dict[str, str] = {}  # The id of each run's last delivered call, or "" if it has none.


@dataclass
class _Progress:
    settled: float = 0.0  # The run's `updated` time when no call was last found to be due.
    failures: int = 0
    first_failure: float = 0.0
    next_try: float = 0.0


class WebhookSender:
    """The sender of calls about one host's runs. Make it before any of those runs can start."""

    def __init__(self, world: World, settings: Webhook, host: str, folder: Path) -> None:
        self._world = world
        self._url = settings.url
        self._host = host
        self._signer = _signer(settings.secret_env)
        self._file = folder / f"webhook-{_digest(host)}.json"
        self._progress: dict[str, _Progress] = {}
        self._sending: dict[str, asyncio.Task[None]] = {}
        with os_errors(f"cannot use {self._file}"):
            self._saved = self._file.read_bytes() if self._file.exists() else b""
            try:
                ledger = self._saved and msgspec.json.decode(self._saved, type=_Ledger)
            except msgspec.MsgspecError:
                raise ConfigError(f"{self._file} is damaged. Delete it to start afresh.") from None
            self._ledger = ledger or _Ledger(time.time())
            self._save()

    async def run_until(self, stopped: "asyncio.Future[None]") -> None:
        async with httpx.AsyncClient(timeout=None) as client:
            try:
                while not stopped.done():
                    began = time.monotonic()
                    try:
                        await self._look(client)
                        self._save()
                    except (TickworkError, OSError) as error:
                        log().warning("the webhook cannot check for news", reason=str(error))
                    await asyncio.sleep(min(max(POLL, 10 * (time.monotonic() - began)), 30))
            finally:
                for task in self._sending.values():
                    task.cancel()
                await asyncio.gather(*self._sending.values(), return_exceptions=True)
                with suppress(OSError):
                    self._save()
        await stopped

    async def _look(self, client: httpx.AsyncClient) -> None:
        ledger = self._ledger
        now = time.time()
        runs = await self._runs()
        ledger.since = max(ledger.since, now - LATE)
        for id in ledger.runs.keys() - runs.keys():
            del ledger.runs[id]
            self._progress.pop(id, None)
        for id, info in runs.items():
            ledger.runs.setdefault(id, "")
            progress = self._progress.setdefault(id, _Progress())
            if progress.settled == info.updated:
                if info.status in ENDED and info.updated < ledger.since:
                    del ledger.runs[id], self._progress[id]
            elif _kind(info) and progress.next_try <= now and id not in self._sending:
                if len(self._sending) >= AT_ONCE:
                    await asyncio.wait(self._sending.values(), return_when="FIRST_COMPLETED")
                self._sending[id] = asyncio.create_task(self._attend(client, info, progress))

    async def _runs(self) -> dict[str, RunInfo]:
        """Return the runs that are unfinished or new, or that were so at the last look."""
        world = self._world
        ledger = self._ledger
        found = {info.id: info for info in await world.runs(["running", "waiting", "paused"])}
        before = None
        while page := await world.runs(limit=PAGE, before=before):
            found |= {info.id: info for info in page if info.updated >= ledger.since}
            before = page[-1].number
            if before and page[-1].started < ledger.since - LATE:
                break
        for id in ledger.runs.keys() - found.keys():
            with suppress(UnknownRun):
                found[id] = await (await world.get(id)).info()
        return {
            id: info for id, info in found.items() if info.host == self._host and not info.parent
        }

    async def _attend(self, client: httpx.AsyncClient, info: RunInfo, progress: _Progress) -> None:
        id = info.id
        kind = _kind(info)
        try:
            async with asyncio.timeout(TIMEOUT):
                run = await state_of(await self._world.get(id))
                if (run.at, run.status) != (info.updated, info.status):
                    return  # The run has moved on, and the next look will see to it.
                # The cause differs between a run's calls, but is the same when one is repeated.
                cause = run.asked if kind == "run.waiting" else (run.reason, run.usage.calls)
                call = f"msg_{_digest(f'{id} {run.started} {kind} {cause}')}"
                if self._ledger.runs.get(id) != call:
                    data = result_of(run).to_dict()
                    data |= {"blueprint": info.blueprint, "metadata": info.metadata}
                    at = datetime.fromtimestamp(run.at, UTC).isoformat()
                    await self._post(client, call, {"type": kind, "timestamp": at, "data": data})
                    self._ledger.runs[id] = call
            self._progress[id] = _Progress(settled=info.updated)
        except (httpx.HTTPError, httpx.InvalidURL, TimeoutError, TickworkError) as error:
            self._failed(info, progress, error)
        finally:
            del self._sending[id]

    async def _post(self, client: httpx.AsyncClient, id: str, payload: object) -> None:
        body = encode(payload)
        now = int(time.time())
        headers = {
            "content-type": "application/json",
            "webhook-id": id,
            "webhook-timestamp": str(now),
            "webhook-signature": self._signer.sign(id, datetime.fromtimestamp(now, UTC), body),
        }
        async with client.stream("POST", self._url, content=body, headers=headers) as response:
            if not response.is_success:
                raise httpx.HTTPError(f"it answered {response.status_code}")

    def _failed(self, info: RunInfo, progress: _Progress, error: Exception) -> None:
        now = time.time()
        reason = str(error) or type(error).__name__
        progress.first_failure = progress.first_failure or now
        if now - progress.first_failure > GIVE_UP:
            log().warning("the webhook was given up", run=info.id, reason=reason)
            self._progress[info.id] = _Progress(settled=info.updated)
            return
        progress.next_try = now + min(2.0 ** min(progress.failures, 20), LONGEST_WAIT)
        progress.failures += 1
        log().warning("the webhook failed, and will be tried again", run=info.id, reason=reason)

    def _save(self) -> None:
        # A new time alone is not worth a write.
        runs = msgspec.json.encode(self._ledger.runs)
        if not self._saved.endswith(b":" + runs + b"}"):
            data = msgspec.json.encode(self._ledger)
            draft = self._file.with_suffix(".new")
            draft.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self._file)
            self._saved = data


def _kind(info: RunInfo) -> str | None:
    """Return the type of the call that is due for a run in this state, if any."""
    if info.status in ENDED:
        return "run.ended"
    if info.status == "waiting" and info.questions:
        return "run.waiting"
    if info.status == "paused" and info.code not in ("interrupted", "resumable"):
        return "run.paused"
    return None


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:24]


def _signer(variable: str) -> Signer:
    secret = os.environ.get(variable, "").strip()
    with suppress(ValueError):
        if len(base64.b64decode(secret.removeprefix("whsec_"), validate=True)) >= 24:
            return Signer(secret)
    name = variable if is_variable_name(variable) else "that webhook.secret_env names"
    raise ConfigError(
        f"the webhook needs a secret of at least 24 bytes, as base64, in the variable {name}. "
        "`openssl rand -base64 32` makes one."
    )
