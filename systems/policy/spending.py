"""Spending limits. A call counts at its worst case from the moment it starts."""

import math
from collections import deque

from tickwork.components import events as ev
from tickwork.components.agent import Agent, Budget, Job
from tickwork.components.jobs import Infer
from tickwork.components.models import Meter
from tickwork.components.tick import Tick
from tickwork.systems.flow import Suspended, pause

MARGIN = 1.1  # An estimate of the input is multiplied by this, to be safe.
# Added for each token that the provider has not counted yet. At worst, every byte is a token.
LIKELY_EXCESS = 0.4
WORST_EXCESS = 3
SEARCHES = 3  # A model that is asked to search once may make several, each with a fee.
USUAL_REPLY = 4096
SHORTEST_REPLY = 512
FLAGS = {"max_cost_usd": "max-cost"}  # Every other flag is named like its limit.


def _budgets(agent: Agent) -> list[Budget]:
    batch = agent.run.batch
    return [one for one in ((*agent.budgets, batch) if batch else agent.budgets) if one.limits]


def _stop(tick: Tick, agent: Agent, budget: Budget, limit: str) -> None:
    of_batch = budget is agent.run.batch
    scope = "the batch" if of_batch else "the run"
    budget.exhausted = True
    reason = (
        f"{scope} has reached its limit of {limit} = {budget.limits[limit]:.10g}; "
        f"resume it with a higher one (--{FLAGS.get(limit, limit.replace('_', '-'))})"
    )
    pause(tick, agent.run.root, reason, "batch_limit" if of_batch else "")


def check_headcount(tick: Tick, agent: Agent) -> None:
    for budget in _budgets(agent):
        if budget.agents >= budget.limits.get("max_agents", math.inf):
            _stop(tick, agent, budget, "max_agents")
            raise Suspended


def has_time(tick: Tick, agent: Agent) -> bool:
    """Whether the agent may start more work. If its `max_minutes` have passed, its run pauses."""
    for budget in _budgets(agent):
        if agent.run.elapsed >= budget.limits.get("max_minutes", math.inf) * 60:
            _stop(tick, agent, budget, "max_minutes")
            return False
    return True


def fund(tick: Tick, job: Job, work: Infer) -> bool:
    """Reserve a call's worst case, or else set the job aside or pause its run."""
    agent = job.agent
    request = work.request
    budgets = _budgets(agent)
    if not budgets:
        return True
    if not has_time(tick, agent):
        return False
    likely, worst = _input_tokens(agent, work)
    prices = work.model.prices_at(likely)
    input_price = max(prices.input, prices.cache_write) / 1e6 if prices else 0
    output_price = prices.output / 1e6 if prices else 0
    fees = SEARCHES * work.search_fee
    affordable = math.inf
    tightest = budgets[0]
    limit = ""
    for budget in budgets:
        # Assume the worst only while other calls run: then this one waits, and no run pauses.
        limits = budget.limits
        spent = budget.spent
        tokens = worst if budget.in_flight else likely
        used = spent.input_tokens + spent.output_tokens + budget.held_tokens
        left = {"max_tokens": limits.get("max_tokens", math.inf) - used - tokens}
        if "max_cost_usd" in limits:
            if prices is None or spent.cost_usd is None:
                pause(tick, agent.run.root, no_price(work.model.id))
                return False
            dollars = (
                limits["max_cost_usd"]
                - spent.cost_usd
                - budget.held_cost
                - tokens * input_price
                - fees
            )
            left["max_cost_usd"] = (
                dollars / output_price if output_price else math.copysign(math.inf, dollars)
            )
        for name, output in left.items():
            if output < affordable:
                affordable = output
                tightest = budget
                limit = name
    wanted: float = request.max_output_tokens
    if (agent.parent or agent.children or agent.run.batch) and agent.cursor.stop != "length":
        # Reserving for a very long reply would block other agents, so wait for a cut-off one.
        wanted = min(wanted, max(USUAL_REPLY, affordable / 8))
    if affordable < wanted and tightest.in_flight:
        tick.pools.unfunded.setdefault(tightest, deque()).append(job)
        return False
    if affordable < min(wanted, SHORTEST_REPLY):
        _stop(tick, agent, tightest, limit)
        return False
    output = request.max_output_tokens = int(min(wanted, affordable))
    job.held = (worst + output, worst * input_price + output * output_price + fees, budgets)
    _hold(job, 1)
    return True


def bill_lost_call(tick: Tick, job: Job, work: Infer) -> None:
    """Count the input of this call's earlier attempt, which was in flight when its process died."""
    meter = Meter(work.model, input_tokens=work.request.tokens, fee=work.search_fee)
    meter.count_attempt()
    tick.record(job.agent, ev.Billed(str(job.key), meter.unanswered, work.model.id))


def _input_tokens(agent: Agent, work: Infer) -> tuple[int, int]:
    """Return what the provider is likely to count, and the most that it can."""
    uncounted = tokens = work.request.tokens
    if work.calibrated:
        last = agent.cursor.call
        if last:
            uncounted = max(agent.window.prompt.tokens - last.estimate, 0)
    base = tokens * MARGIN
    return math.ceil(base + uncounted * LIKELY_EXCESS), math.ceil(base + uncounted * WORST_EXCESS)


def no_price(model: str) -> str:
    return (
        f"a cost limit cannot be enforced, since the price of {model} is unknown. "
        f'Set its prices under [models."{model}"] in the config, in dollars per million tokens, '
        "as in prices = { input = 3, output = 15 }. Or limit tokens instead"
    )


def _hold(job: Job, sign: int) -> list[Budget]:
    tokens, cost, budgets = job.held or (0, 0.0, [])
    for budget in budgets:
        budget.held_tokens += sign * tokens
        budget.held_cost += sign * cost
        budget.in_flight += sign
    return budgets


def release(tick: Tick, job: Job) -> None:
    """Free a finished call's reservation, and let the jobs that waited for it try again."""
    pools = tick.pools
    for budget in _hold(job, -1):
        waiting = pools.unfunded.get(budget)
        if waiting:
            count = min(len(waiting), 4) if budget.in_flight else len(waiting)
            for next_job in reversed([waiting.popleft() for _ in range(count)]):
                next_job.pool.queue.appendleft(next_job)
                pools.waiting[next_job.pool] = None
            if not waiting:
                del pools.unfunded[budget]
