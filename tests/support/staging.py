"""Small readers for the requests and events of a played blueprint."""

from tickwork.components.events import StageEntered


def stages(played, agent="main"):
    """The stages that an agent entered, in order."""
    return [e.stage for e in played.events if isinstance(e, StageEntered) and e.agent == agent]


def system(request):
    return "\n".join(block.text for block in request.system)


def last(request):
    return request.messages[-1].text


def results(request):
    return [entry.text for entry in request.messages if entry.kind == "result"]


def offered(request):
    return {tool.name for tool in request.tools} - {"recall"}


def warned(result, *words):
    """Whether one warning holds all these words."""
    return any(all(word in warning for word in words) for warning in result.warnings)


def stage_with(*tools, more=""):
    """A stage that offers these tools, and does not insist that one is used."""
    return f"[stages.s]\navailable_tools = {list(tools)}\nnudge.max = 0\n{more}\n"


def tool_names(request):
    return [spec.name for spec in request.tools]
