"""Each agent's status, stage path and spending, for the command line and the console alike."""

from dataclasses import dataclass, field

from tickwork.components import events as ev
from tickwork.components.agent import RunState
from tickwork.components.models import Usage


@dataclass(slots=True)
class Visit:
    """What an agent spent in one visit to a stage."""

    stage: str
    usage: Usage = field(default_factory=Usage)
    model: str = ""


@dataclass(slots=True)
class AgentSpending:
    """What one agent has spent."""

    parent: "AgentSpending | None"
    visits: list[Visit] = field(default_factory=list)
    # The total includes what the agent's descendants spent.
    total: Usage = field(default_factory=Usage)

    @property
    def path(self) -> list[str]:
        return [visit.stage for visit in self.visits]

    def spend(self, usage: Usage) -> None:
        if self.visits:
            self.visits[-1].usage += usage
        spending: AgentSpending | None = self
        while spending:
            spending.total += usage
            spending = spending.parent


class RunSpending(dict[str, AgentSpending]):
    """A run's spending by agent id. It can start from any event of the run."""

    def __missing__(self, id: str) -> AgentSpending:
        parent = None if id == ev.ROOT else self[id.rpartition(".")[0] or ev.ROOT]
        return self.setdefault(id, AgentSpending(parent))

    def apply(self, event: ev.Event) -> None:
        spending = self[event.agent or ev.ROOT]
        match event:
            case ev.StageEntered():
                spending.visits.append(Visit(event.stage))
            case ev.ModelCalled() if spending.visits:
                spending.visits[-1].model = event.model
            case ev.ModelReplied() | ev.JobFinished() | ev.Billed() if event.usage:
                spending.spend(event.usage)
            case ev.Reported():
                for id, usage in event.spent.items():
                    self[id].spend(usage)


def agent_statuses(state: RunState, run_status: ev.Status) -> dict[str, str]:
    """Return each agent's status by its id.

    An agent that has not ended, paused or begun to wait has the status of the run.
    """
    asking = {question.agent for _, question in state.questions.values()}
    asking.update(wait.agent for wait in state.waits.values())
    statuses: dict[str, str] = {}
    for id, agent in state.agents.items():
        shard = state.shards.get(agent.origin.part)
        paused = shard.status == "paused" if shard else agent.halted
        if agent.ended:
            statuses[id] = agent.ended
        elif paused:
            statuses[id] = "paused"
        else:
            statuses[id] = "waiting" if id in asking else run_status
    return statuses
