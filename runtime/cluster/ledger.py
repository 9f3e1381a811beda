"""Limits that hold across runs: those of a batch, and of a tree that is spread over workers.

Each limit has an account in the store, and each run a share in it: what the run has spent, and the
worst case of its calls in flight. A call starts only once the account has room for it. A share is
written whole, so the segment after a crash puts it right.
"""

import asyncio
import math
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from tickwork.components.agent import Agent, Budget, RunState
from tickwork.components.inference import Usage
from tickwork.components.jobs import Job
from tickwork.runtime.engine import Engine
from tickwork.runtime.store.fleet import Account, Share
from tickwork.systems.flow import Suspended
from tickwork.systems.spending import check_headcount

SLACK = 1e-9  # for rounding, in sums of dollars


def _sum(usages: Iterable[Usage]) -> Share:
    total = Share()
    for usage in usages:
        total = total.plus(Share(usage.input_tokens + usage.output_tokens, usage.cost_usd or 0))
    return total


def _within(limits: dict[str, float], tokens: float, cost: float) -> bool:
    return (
        tokens <= limits.get("max_tokens", math.inf)
        and cost <= limits.get("max_cost_usd", math.inf) + SLACK
    )


class Ledger:
    def __init__(self, engine: Engine, run: RunState) -> None:
        assert run.submitted
        self._engine, self._run, self._submitted = engine, run, run.submitted
        self.batch = Budget({}) if run.submitted.batch else None
        self._covered: set[Job] = set()
        self._admitted: set[Agent] = set()
        self._written: dict[str, Share] = {}
        self._others: dict[Budget, Share] = {}
        self._shown: dict[Budget, Share] = {}  # what `_show` has added to each budget
        self._turn = asyncio.Lock()

    def _budgets(self) -> dict[str, Budget]:
        """By the name of their account."""
        run, submitted = self._run, self._submitted
        found = {submitted.batch: self.batch} if self.batch else {}
        stages = (stage for plan in run.plans.values() for stage in plan.blueprint.stages.values())
        if submitted.parent or run.parts or any(stage.distribute for stage in stages):
            for agent in run.agents.values():
                if not agent.parent or (agent.origin.limits and agent.children):
                    found[f"{submitted.tree}/{agent.id}"] = agent.budgets[-1]
        return found

    def _under(self, budget: Budget) -> list[Agent]:
        agents = self._run.agents.values()
        return [one for one in agents if budget is self.batch or budget in one.budgets]

    def _counted(self, agent: Agent) -> bool:
        working = agent.usage.calls or agent.children or agent in self._admitted
        return bool(working) and not agent.origin.stand_in

    def _share(self, budget: Budget, asking: Job | None) -> Share:
        own = [agent for agent in self._under(budget) if not agent.origin.part]
        heads = sum(
            self._counted(one) or (asking is not None and one is asking.agent) for one in own
        )
        share = _sum(agent.usage for agent in own).plus(Share(agents=heads))
        for job in (*self._covered, asking):
            if job and job.held and budget in job.held[2]:
                share = share.plus(Share(held_tokens=job.held[0], held_cost=job.held[1]))
        return share

    def _shares(self, budgets: dict[str, Budget], asking: Job | None = None) -> dict[str, Share]:
        self._covered = {job for job in self._covered if job.agent.jobs.get(job.key) is job}
        return {name: self._share(budget, asking) for name, budget in budgets.items()}

    def _learn(self, budgets: dict[str, Budget], accounts: dict[str, Account]) -> None:
        for name, budget in budgets.items():
            self._others[budget] = accounts[name].others
            if budget is self.batch:
                budget.limits = accounts[name].limits or {}
        self.show()

    def show(self) -> None:
        """Have the run's own budgets count what other runs have spent and not reported."""
        for budget, others in self._others.items():
            reported = _sum(agent.usage for agent in self._under(budget) if agent.origin.part)
            unseen = others.minus(reported)
            unseen = Share(max(round(unseen.tokens), 0), max(unseen.cost, 0))
            change = unseen.minus(self._shown.get(budget, Share()))
            budget.held_tokens += int(change.tokens)
            budget.held_cost += change.cost
            self._shown[budget] = unseen

    async def settle(self, *, always: bool = False) -> None:
        """Bring the run's shares up to date, and learn of the others'."""
        async with self._turn:
            shares = self._shares(budgets := self._budgets())
            if shares and (always or shares != self._written):
                charge = partial(self._engine.cluster.store.charge, self._run.id, shares)
                _, accounts = await self._engine.db(lambda _: charge())
                self._written = shares
                self._learn(budgets, accounts)

    async def cover(self, job: Job) -> bool | None:
        """Reserve a call's worst case. None: once calls in flight land, there may be room.

        False: there will not be. The run's budgets now show why, so when the call is funded anew
        it is made shorter, or pauses the run.
        """
        async with self._turn:
            if not job.held or not (budgets := self._budgets()):
                return True
            tokens, cost, bound = job.held
            shares = self._shares(budgets, job)
            limits = {name: one.limits for name, one in budgets.items() if one in bound}
            newcomer = job.agent.parent is not None and not self._counted(job.agent)

            def crowded(name: str, total: Share) -> bool:
                return newcomer and total.agents > limits[name].get("max_agents", math.inf)

            def fits(accounts: dict[str, Account]) -> bool:
                totals = {name: accounts[name].others.plus(shares[name]) for name in limits}
                return all(
                    _within(limits[name], one.tokens + one.held_tokens, one.cost + one.held_cost)
                    and not crowded(name, one)
                    for name, one in totals.items()
                )

            charge = partial(self._engine.cluster.store.charge, self._run.id, shares, fits)
            self._written = {}  # this may be cancelled while the store goes ahead
            granted, accounts = await self._engine.db(lambda _: charge())
            self._learn(budgets, accounts)
            if granted:
                self._covered.add(job)
                self._admitted.add(job.agent)
                return True
            for name in limits:
                total = accounts[name].others.plus(shares[name])
                if crowded(name, total):
                    budgets[name].agents = max(budgets[name].agents, int(total.agents) - 1)
                    with self._engine.changing(self._run) as tick, suppress(Suspended):
                        check_headcount(tick, job.agent)
                    return False
                if not _within(limits[name], total.tokens + tokens, total.cost + cost):
                    return False
            return None
