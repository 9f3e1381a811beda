"""The support desk in examples/, on real uvicorn workers."""

import json
import os
import re
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx
import pytest
import tomli_w

from support.model_server import ModelServer, call
from support.services import free_port
from support.waiting import wait_for
from tickwork import SyncWorld

EXAMPLES = Path(__file__).parents[2] / "examples"


def configure(folder, server):
    lab = server.provider(prices={"input": 3, "output": 15})
    config = {"default_model": "lab/m", "providers": {"lab": lab}}
    (folder / "config.toml").write_text(tomli_w.dumps(config))
    return str(folder / "config.toml")


@contextmanager
def desk(folder, workers=1):
    def answering():
        assert process.poll() is None
        with suppress(httpx.TransportError):
            return client.get("/health").is_success

    port = free_port()
    command = ["-m", "uvicorn", "--app-dir", EXAMPLES / "support_desk", "app:app", f"--port={port}"]
    command += [f"--workers={workers}", "--log-level=warning"]
    new_connections = httpx.Limits(max_keepalive_connections=0)
    with (
        subprocess.Popen([sys.executable, *command], cwd=folder, process_group=0) as process,
        httpx.Client(
            base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False, limits=new_connections
        ) as client,
    ):
        try:
            wait_for(answering, "the application")
            yield client, process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def test_the_support_desk_keeps_chats_and_approvals_through_a_kill(tmp_path, monkeypatch):
    thinking, musing, restarted = (threading.Event() for _ in range(3))

    def assistant(seen):
        last = seen.items[-1]
        if last.kind == "result":
            return last.text
        if order := re.search(r"Refund (\d)", " ".join(seen.of("user"))):
            if "You handle" not in seen.text:
                return call("transfer", to="billing")
            return call("refund", order=int(order[1]))
        if "story" in last.text:
            musing.set()
            restarted.wait(60)
        if "orders" in last.text:
            thinking.set()
            restarted.wait(60)
            return call("list_orders")
        return " / ".join(seen.of("user"))

    def say(customer, text):
        lines = client.post(f"/north/chats/{customer}", json={"text": text}).text.splitlines()
        return "".join(json.loads(line).get("text", "") for line in lines)

    def stored(text):
        with closing(sqlite3.connect(tmp_path / "desk-runs.db")) as store:
            return any(text in events for (events,) in store.execute("SELECT events FROM journal"))

    def decide(customer):
        return client.post(f"/north/approvals/{customer}/q1", json={"allow": True})

    customers = [f"c{number}" for number in range(1, 31)]
    with ModelServer(assistant) as server, ThreadPoolExecutor(10) as threads:
        monkeypatch.setenv("DESK_CONFIG", configure(tmp_path, server))
        with desk(tmp_path) as (client, process):
            replies = threads.map(say, customers, [f"I am {one}" for one in customers])
            assert list(replies) == [f"I am {one}" for one in customers]
            assert [say(customer, "Refund 1") for customer in ("c1", "c3")] == ["", ""]
            assert "without your card" in say("c9", "Use 4111 1111 1111 1111")
            story = threads.submit(say, "c4", "Tell a story")
            assert musing.wait(60) and client.post("/north/chats/c4/stop").is_success
            assert story.result(60) == ""
            threads.submit(say, "c2", "Show my orders")
            assert thinking.wait(60)
            wait_for(lambda: stored(b"Show my orders"), "the commit")
            process.kill()
        restarted.set()

        with desk(tmp_path) as (client, _):
            assert client.get("/north/chats/c2").json()[-1]["content"] == "[]"
            assert say("c9", "I am back") == "I am c9 / I am back"
            waiting = client.get("/north/approvals").json()
            assert sorted(one["customer"] for one in waiting) == ["c1", "c3"]
            assert decide("c1").json()["reply"] == "Order 1 is refunded."
            assert decide("c1").status_code == 409
            assert "has no order 1" in decide("c3").json()["reply"]
    with closing(sqlite3.connect(tmp_path / "desk-orders.db")) as shop:
        assert shop.execute("SELECT refunds FROM orders").fetchall() == [(1,), (0,)]


def clerkly(seen):
    """Notes a customer's name, and refunds each order that they ask about."""
    time.sleep(0.02)
    last = seen.items[-1]
    said = re.findall(r"^(?:Refund \d+|I am \S+|Who am I)$", "\n".join(seen.of("user")), re.M)[-1]
    if said == "Who am I":
        return " ".join(sorted(set(re.findall(r"Customer \S+", seen.text)))) or "A stranger."
    if seen.results and last.kind == "result" and "refunded" in last.text:
        return last.text
    if said.startswith("I am"):
        if seen.results:
            return "Welcome."
        return call("context_write", region="notes", key="name", content=f"Customer {said[5:]} ")
    if "You handle" not in seen.text:
        return call("transfer", to="billing")
    return call("refund", order=int(said.split()[1]))


def post(client, path, body):
    """Send a request, and again if a worker that was closing dropped it unread."""
    while True:
        with suppress(httpx.RemoteProtocolError, httpx.ReadError):
            return client.post(path, json=body)


def text_of(response):
    lines = map(json.loads, response.raise_for_status().text.splitlines())
    return "".join(line.get("text") or line["note"] for line in lines)


def workers_of(client, count=2, without=()):
    seen = set()

    def enough():
        with suppress(httpx.TransportError):
            seen.add(client.get("/health").json()["worker"])
        return len(seen.difference(without)) >= count

    wait_for(enough, "the workers")
    return seen.difference(without)


def test_two_workers_restart_in_turn_under_load_and_no_refund_is_lost_or_repeated(
    tmp_path, monkeypatch
):
    customers = [(shop, f"k{number}") for shop in ("north", "south") for number in range(5)]
    restarted = threading.Event()
    refunded = []

    def add_order(shop, name):
        with closing(sqlite3.connect(tmp_path / "desk-orders.db", timeout=60)) as orders, orders:
            query = "INSERT INTO orders (customer, item) VALUES (?, 'mug')"
            return orders.execute(query, [f"{shop}:{name}"]).lastrowid

    def transcript(chat):
        with suppress(httpx.RemoteProtocolError, httpx.ReadError):
            return [message["content"] for message in client.get(chat).json()]
        return [""]

    def approval_of(shop, name):
        with suppress(httpx.RemoteProtocolError, httpx.ReadError):
            for asked in client.get(f"/{shop}/approvals").json():
                if asked["customer"] == name:
                    return asked
        return None

    def ask_for_refunds(shop, name):
        chat = f"/{shop}/chats/{name}"
        post(client, chat, {"text": f"I am {shop}-{name}"}).raise_for_status()
        wait_for(lambda: transcript(chat)[-1] == "Welcome.", "the greeting")
        orders = []
        while not (restarted.is_set() and orders):
            orders.append(add_order(shop, name))
            post(client, chat, {"text": f"Refund {orders[-1]}"}).raise_for_status()
            asked = wait_for(lambda: approval_of(shop, name), "the approval")
            assert asked["arguments"] == {"order": orders[-1]}
            approval = f"/{shop}/approvals/{name}/{asked['id']}"
            post(client, approval, {"allow": True}).raise_for_status()
            wait_for(lambda: f"{orders[-1]} is refunded" in transcript(chat)[-1], "the reply")
            refunded.append(orders[-1])
        asked_for = [text for text in transcript(chat) if text.startswith("Refund")]
        assert asked_for == [f"Refund {order}" for order in orders]

    def some_more_refunds():
        enough = len(refunded) + len(customers)
        wait_for(lambda: len(refunded) >= enough or any(one.done() for one in load), "refunds")

    with ModelServer(clerkly) as server, ThreadPoolExecutor(len(customers)) as threads:
        monkeypatch.setenv("DESK_CONFIG", configure(tmp_path, server))
        with desk(tmp_path, workers=2) as (client, _):
            first_workers = workers_of(client)
            load = [threads.submit(ask_for_refunds, *customer) for customer in customers]
            try:
                for count, worker in enumerate(first_workers, 1):
                    some_more_refunds()
                    os.kill(worker, signal.SIGTERM)
                    workers_of(client, count, without=first_workers)
                some_more_refunds()
            finally:
                restarted.set()
            for customer in load:
                customer.result()
            spent = [client.get(f"/{shop}/usage").json() for shop in ("north", "south")]
    with closing(sqlite3.connect(tmp_path / "desk-orders.db")) as orders:
        rows = orders.execute("SELECT id, refunds FROM orders WHERE item = 'mug'").fetchall()
    assert sorted(rows) == [(order, 1) for order in sorted(refunded)]
    with SyncWorld(store=tmp_path / "desk-runs.db") as world:
        for shop, account in zip(("north", "south"), spent, strict=True):
            usages = [chat.usage for chat in world.runs(metadata={"shop": shop})]
            assert account["calls"] == sum(usage.calls for usage in usages)
            assert account["dollars"] == pytest.approx(sum(usage.cost_usd for usage in usages))
            notes = world.memory("support-desk", "notes", per=f"{shop}:k0").entries()
            assert [note.text.strip() for note in notes] == [f"Customer {shop}-k0"]


def test_shops_have_their_own_budgets_and_a_customer_can_be_forgotten(tmp_path, monkeypatch):
    def say(shop, text):
        return text_of(client.post(f"/{shop}/chats/c1", json={"text": text}))

    with ModelServer(clerkly) as server:
        monkeypatch.setenv("DESK_CONFIG", configure(tmp_path, server))
        with desk(tmp_path) as (client, _), SyncWorld(store=tmp_path / "desk-runs.db") as admin:
            assert say("north", "I am Ann").endswith("Welcome.")
            assert say("south", "Who am I") == "A stranger."
            admin.account("south").set({"max_cost_usd": 0.0001})
            assert "cannot answer it just now" in say("south", "Who am I")
            assert say("north", "Who am I") == "Customer Ann"
            admin.account("south").set({"max_cost_usd": 1})
            assert say("south", "Who am I").endswith("A stranger.")

            assert client.delete("/north/customers/c1").is_success
            assert say("north", "Who am I") == "A stranger."
            assert client.get("/west/usage").status_code == 404
