"""Several people talk to two servers at once, while they resend, edit and meet restarts."""

import asyncio
import itertools
import os
import random
from contextlib import AsyncExitStack

import httpx
import pytest

from support.chats import Cashier, FrontEnd, OpenAiClient, Refused, StreamingClient
from support.waiting import until

SEEDS = int(os.environ.get("TICKWORK_TEST_SEEDS", 3))
ROUNDS = 10


class Person:
    """A client, and the words that each of its messages should have added to the model's prompt."""

    def __init__(self, name, client, cashier, rng):
        self.client = client
        self.cashier = cashier
        self.rng = rng
        self.words = (f"#{name}{number}" for number in itertools.count())
        self.turns = []
        self.payments = []

    def check(self, reply):
        assert reply.split() == ["Heard", *itertools.chain(*self.turns)]

    def compose(self, *, pays):
        word = next(self.words)
        self.turns.append([word, f"{word}-paid"] if pays else [word])
        self.payments += [word] * pays
        return word, f"pay {word}" if pays else word

    async def greet(self):
        self.turns.append([])
        self.check(await self.client.say("Hello"))

    async def say(self):
        _, text = self.compose(pays=self.rng.random() < 0.5)
        self.check(await self.client.say(text))

    async def edit(self):
        back = self.rng.randint(1, len(self.turns))
        del self.turns[-back:]
        _, text = self.compose(pays=False)
        self.check(await self.client.edit(back, text))

    async def regenerate(self):
        # To regenerate a payment is to ask for another one.
        if len(self.turns[-1]) < 2:
            self.check(await self.client.regenerate())

    def begin_payment(self):
        word, text = self.compose(pays=True)
        self.cashier.held.add(word)
        self.client.type(text)
        return word

    async def hang_up_and_resend(self, servers):
        word = self.begin_payment()
        await self.client.hang_up_when(lambda: word in self.cashier.waiting)
        self.client.server = self.rng.choice(servers)
        self.cashier.held.discard(word)
        self.check(await self.client.send())

    async def act(self, servers):
        self.client.server = self.rng.choice(servers)
        actions = [self.say, self.edit, self.regenerate, lambda: self.hang_up_and_resend(servers)]
        await self.rng.choice(actions)()


@pytest.mark.parametrize("seed", range(SEEDS))
async def test_no_text_crosses_over_and_no_payment_repeats(tmp_path, monkeypatch, seed):
    # No two requests here are alike and unanswered for long, so nothing waits this out.
    monkeypatch.setattr("tickwork.runtime.protocols.chat_turns.HANG_UP_LAG", 60)
    rng = random.Random(seed)
    cashier = Cashier(tmp_path)
    kinds = [OpenAiClient, StreamingClient, OpenAiClient, FrontEnd, FrontEnd, StreamingClient]
    blueprints = ["chat", "chat", "chat", "chat", "job", "job"]
    async with AsyncExitStack() as running:
        servers = [await running.enter_async_context(cashier.server()) for _ in range(2)]
        people = [
            Person(name, kind(rng.choice(servers), blueprint), cashier, random.Random(rng.random()))
            for name, kind, blueprint in zip("abcdef", kinds, blueprints, strict=True)
        ]
        for person in people:
            await person.greet()
        restart_at = rng.randrange(ROUNDS)
        for number in range(ROUNDS):
            await asyncio.gather(*(person.act(servers) for person in people))
            if number != restart_at:
                continue
            words = {person.begin_payment() for person in people}
            cut = asyncio.gather(*(one.client.send() for one in people), return_exceptions=True)
            await until(lambda words=words: words <= cashier.waiting)
            await running.aclose()
            assert all(isinstance(error, Refused | httpx.HTTPError) for error in await cut)
            cashier.held.clear()
            servers = [await running.enter_async_context(cashier.server()) for _ in range(2)]
            for person in people:
                person.client.server = rng.choice(servers)
                person.check(await person.client.send())
    assert sorted(cashier.paid) == sorted(word for person in people for word in person.payments)
    assert cashier.model.faults == []
