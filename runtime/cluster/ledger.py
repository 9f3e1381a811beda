"""Limits that hold across runs: those of a batch, and of a tree that is spread over workers.

Each limit has an account in the store, and each run a share in it: what the run has spent, and the
worst case of its calls in flight. A call starts only once the account has room for it. A share is
written whole, so the first activity after a crash corrects it.
"""

import asyncio
import math
from contextlib import suppress
from functools import partial

from tickwork.components.agent import Agent, Budget, Job, RunState
from tickwork.runtime.core.engine import Engine
from tickwork.runtime.store.cluster import Account, ClusterStore, Share
from tickwork.systems.flow import Suspended
from tickwork.systems.policy.spending import check_headcount


def _same(known: Account | None, now: Account) -> bool:
    return bool(known and known.others.tokens == now.others.tokens and known.limits == now.limits)


class Ledger:
    """One run's shares in the accounts whose limits apply to it."""

    def __init__(self, engine: Engine, store: ClusterStore, run: RunState) -> None:
        assert run.submitted
        self._engine = engine
        self._run = run
        self._submitted = run.submitted
        self._charge = partial(store.charge, run.id)
        self.batch = Budget({}) if run.submitted.batch else None
        self._covered: set[Job] = set()
        self._admitted: set[Agent] = set()
        self._written: dict[str, Share] = {}
        self._accounts: dict[str, Account] = {}
        # This is the arrival number of the last job that was queued before the accounts last
        # changed.
        self._learned_at = 0
        self._added: dict[Budget, Share] = {}  # `count_others` has added this much to each budget.
        self._lock = asyncio.Lock()

    def _budgets(self) -> dict[str, Budget]:
        """Return the budgets that the run shares with other runs, by the name of their account."""
        run = self._run
        submitted = self._submitted
        found = {submitted.batch: self.batch} if self.batch else {}
        stages = (stage for plan in run.plans.values() for stage in plan.blueprint.stages.values())
        if submitted.parent or run.shards or any(stage.distribute for stage in stages):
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
        share = Share.of(agent.usage for agent in own).plus(Share(agents=heads))
        for job in (*self._covered, asking):
            if job and job.held and budget in job.held[2]:
                share = share.plus(Share(held_tokens=job.held[0], held_cost=job.held[1]))
        return share

    def _shares(self, budgets: dict[str, Budget], asking: Job | None = None) -> dict[str, Share]:
        self._covered = {job for job in self._covered if job.agent.jobs.get(job.key) is job}
        return {name: self._share(budget, asking) for name, budget in budgets.items()}

    def _learn(self, budgets: dict[str, Budget], accounts: dict[str, Account]) -> None:
        for name, budget in budgets.items():
            if not _same(self._accounts.get(name), accounts[name]):
                self._learned_at = self._engine.tick_loop.pools.arrivals
            self._accounts[name] = accounts[name]
            if budget is self.batch:
                budget.limits = accounts[name].limits or {}
        self.count_others()

    def count_others(self) -> None:
        """Have the run's own budgets count what other runs have spent and not reported."""
        for name, budget in self._budgets().items():
            others = self._accounts[name].others if name in self._accounts else Share()
            reported = Share.of(agent.usage for agent in self._under(budget) if agent.origin.part)
            unseen = others.minus(reported)
            unseen = Share(max(round(unseen.tokens), 0), max(unseen.cost, 0))
            change = unseen.minus(self._added.get(budget, Share()))
            budget.held_tokens += int(change.tokens)
            budget.held_cost += change.cost
            self._added[budget] = unseen

    async def settle(self, *, always: bool = False) -> None:
        """Bring the run's shares up to date, and learn of the others'."""
        async with self._lock:
            budgets = self._budgets()
            shares = self._shares(budgets)
            if shares and (always or shares != self._written):
                _, accounts = await self._engine.db(lambda _: self._charge(shares))
                self._written = shares
                self._learn(budgets, accounts)

    async def cover(self, job: Job) -> bool | None:
        """Reserve a call's worst case, and return whether the call may start.

        None means that other runs have calls in flight, so ask again.

        False: it was funded before the run knew what others have spent since. When it is funded
        anew it is made shorter, or pauses the run.
        """
        async with self._lock:
            if not job.held:
                return True
            budgets = self._budgets()
            if not budgets:
                return True
            shares = self._shares(budgets, job)
            bound = [name for name, budget in budgets.items() if budget in job.held[2]]
            newcomer = job.agent.parent is not None and not self._counted(job.agent)
            known = dict(self._accounts) if job.arrival > self._learned_at else {}

            def crowded(name: str, account: Account) -> bool:
                most = budgets[name].limits.get("max_agents", math.inf)
                return newcomer and account.others.agents + shares[name].agents > most

            def fits(name: str, account: Account) -> bool:
                if not account.others.held_tokens and _same(known.get(name), account):
                    return True  # The call's funding has allowed for everything in the account.
                limits = budgets[name].limits
                total = account.others.plus(shares[name])
                worst = {
                    "max_tokens": total.tokens + total.held_tokens,
                    "max_cost_usd": total.cost + total.held_cost,
                }
                return all(used <= limits.get(key, used) for key, used in worst.items())

            def agreed(now: dict[str, Account]) -> bool:
                return all(fits(name, now[name]) and not crowded(name, now[name]) for name in bound)

            # This task may be cancelled while the store goes ahead, so forget what was written.
            self._written = {}
            granted, accounts = await self._engine.db(lambda _: self._charge(shares, agreed))
            self._learn(budgets, accounts)
            if granted:
                self._covered.add(job)
                self._admitted.add(job.agent)
                return True
            for name in (name for name in bound if crowded(name, accounts[name])):
                heads = int(accounts[name].others.agents + shares[name].agents) - 1
                budgets[name].agents = max(budgets[name].agents, heads)
                with self._engine.changing(self._run) as tick, suppress(Suspended):
                    check_headcount(tick, job.agent)
                return False
            return None if any(accounts[name].others.held_tokens for name in bound) else False
