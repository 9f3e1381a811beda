"""Judges each assumption from what the checkup's runs recorded."""

import re
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from tickwork.components import events as ev
from tickwork.components.inference import EFFORT
from tickwork.components.models import ModelInfo
from tickwork.runtime.cli.checkup.trials import CODE, COLOURS, Call, Trial, Trials
from tickwork.runtime.providers.apis.dialect import EFFORT_CHANGES
from tickwork.runtime.providers.cache_watch import CACHED_TOKENS, missed
from tickwork.runtime.tools.web.web import TRY_LATER

GEMINI_CALLS = 5  # Gemini's cache has failed only if none of this many calls reads from it.
# A spending limit holds while a provider counts at most the second of these times our estimate.
LOWEST_RATIO = 0.5
HIGHEST_RATIO = 1.5
NOT_REACHED = "the run did not get to that step"


@dataclass(frozen=True)
class Check:
    """What became of one assumption. "adapted" means that Tickwork works around it by itself."""

    name: str
    outcome: Literal["held", "adapted", "failed", "not tried"]
    detail: str
    advice: str = ""


async def run_checks(
    trials: Trials, model: ModelInfo, refused: Callable[[], frozenset[str]], *, search: bool
) -> AsyncIterator[Check]:
    """Make the runs, and yield each check once it is settled.

    `refused` gives the fields and features that the model is known to reject by now.
    """
    known = refused()
    table = f'[models."{model.id}"]'
    stages = await trials.stages()
    if not stages.calls:
        yield Check("a first reply", "failed", stages.problem)
        return
    yield _round_trip(stages)
    yield _usage(stages, table)
    yield _step(stages, model)
    yield _stage_change(stages, model)
    yield _found_tool(stages, model)
    yield _effort_change(stages, model, known, refused())
    masking = await trials.masking()
    yield _masked_result(masking, model)
    yield _reasoning(stages, masking)
    yield _typed_output(await trials.typed_output())
    if "image/png" in model.media.types:
        yield _image(await trials.image(), trials.colour, table)
    else:
        yield Check("an image", "not tried", "the model takes no images")
    if search and model.search_fee is not None:
        yield _web_search(await trials.web_search())
    yield _features(refused() - known)
    if trials.pauses:
        yield Check("every run to its end", "failed", trials.pauses[0], TRY_LATER)


def _round_trip(trial: Trial) -> Check:
    name = "a tool round trip"
    replies = [call.reply.entry for call in trial.calls if call.stage == "look_up"]
    if not any(reply.calls for reply in replies):
        advice = "Use a model that is trained to call tools, with a chat template that has them."
        return Check(name, "failed", "the model did not call the tool", advice)
    if trial.paused and len(replies) == 1:
        return Check(name, "not tried", NOT_REACHED)
    if not any(CODE in reply.text for reply in replies):
        return Check(name, "failed", trial.problem or "the model did not repeat the tool's result")
    return Check(name, "held", "the model called the tool and read its result")


def _usage(trial: Trial, table: str) -> Check:
    name = "reported usage"
    # A call whose server reports nothing is recorded with the estimate.
    if all(call.reply.usage.input_tokens == call.estimate for call in trial.calls):
        advice = "Costs and limits rest on estimates. If the server can report usage, turn that on."
        return Check(name, "failed", "the server reports no token counts", advice)
    first = trial.calls[0]
    counted = first.reply.usage.input_tokens
    detail = f"{counted:,} tokens were counted, and {first.estimate:,} estimated"
    if counted < LOWEST_RATIO * first.estimate:
        advice = f"The server may truncate prompts. Set its real context_window under {table}."
        return Check(name, "failed", detail, advice)
    if counted > HIGHEST_RATIO * first.estimate:
        advice = "A run's last call can exceed its spending limit, so leave a margin in the limit."
        return Check(name, "failed", detail, advice)
    return Check(name, "held", detail)


def _first(trial: Trial, wanted: Callable[[Call], bool]) -> tuple[Call, Call] | None:
    """Return the first such call that follows another one, and that other one before it."""
    return next((pair for pair in pairwise(trial.calls) if wanted(pair[1])), None)


def _cache(
    name: str, trial: Trial, pair: tuple[Call, Call], model: ModelInfo, advice: str
) -> Check:
    """Judge whether the second call read the first one's input from the cache."""
    earlier, later = pair
    sent = earlier.reply.usage.input_tokens
    usage = later.reply.usage
    read = min(usage.cache_read_tokens, sent)  # A local server also caches its own reply.
    detail = f"{read:,} of {sent:,} tokens were read from the cache"
    if not missed(sent, usage):
        return Check(name, "held", detail)
    if sent < CACHED_TOKENS:
        return Check(name, "not tried", f"a prompt of {sent:,} tokens may be too short to cache")
    prices = model.prices_at(sent)
    if prices and prices.cache_read >= prices.input:
        return Check(name, "not tried", f"{detail}, and the model's prices have no discount for it")
    ever_hit = any(call.reply.usage.cache_read_tokens for call in trial.calls)
    if "gemini" in model.id and (ever_hit or len(trial.calls) < GEMINI_CALLS):
        return Check(name, "not tried", f"{detail}, but Gemini promises no hit")
    if later.reply.cache_miss:
        detail += f"; the provider's reason is {later.reply.cache_miss}"
    return Check(name, "failed", detail, advice)


def _appended(
    name: str, trial: Trial, wanted: Callable[[Call], bool], model: ModelInfo, advice: str
) -> Check:
    """Judge the cache at the first such call, if its request only added to the one before it."""
    pair = _first(trial, wanted)
    if pair is None and trial.was_rejected:
        return Check(name, "failed", trial.problem)
    if pair is None:
        return Check(name, "not tried", NOT_REACHED)
    if pair[1].rebuilt:
        return Check(name, "not tried", f"the prompt is rebuilt here ({pair[1].rebuilt})")
    return _cache(name, trial, pair, model, advice)


def _step(trial: Trial, model: ModelInfo) -> Check:
    advice = (
        "Every step pays for its whole prompt. If a gateway is in between, have it pass on the "
        "cache's fields and keep a conversation on one account. A server of your own may cache "
        "without reporting it."
    )
    return _appended("the cache across a step", trial, lambda _: True, model, advice)


def _stage_change(trial: Trial, model: ModelInfo) -> Check:
    name = "the cache across a stage change"
    advice = 'Set on_stage_change = "snapshot" under [context], which makes such a prompt smaller.'
    return _appended(name, trial, lambda call: call.stage == "search", model, advice)


def _found_tool(trial: Trial, model: ModelInfo) -> Check:
    name = "the cache across a found tool"
    advice = "Set deferred_tools = [] in stages whose tools fit in the prompt."
    return _appended(name, trial, lambda call: call.after_search, model, advice)


def _effort_change(
    trial: Trial, model: ModelInfo, known: frozenset[str], refused: frozenset[str]
) -> Check:
    name = "the cache across a change of effort"
    if EFFORT in refused:
        return Check(name, "not tried", "the model takes no effort")
    advice = "Give all the stages of a long run the same effort."
    check = _appended(name, trial, lambda call: call.stage == "effort", model, advice)
    if check.outcome == "failed" and EFFORT_CHANGES in known and not trial.was_rejected:
        return Check(name, "not tried", "this model's API has no way to keep it", advice)
    return check


def _masked_result(trial: Trial, model: ModelInfo) -> Check:
    name = "the cache across a masked result"
    if trial.was_rejected:
        return Check(name, "failed", trial.problem)
    pair = _first(trial, lambda call: bool(call.rebuilt))
    if pair is None:
        return Check(name, "not tried", NOT_REACHED)
    advice = 'Set working_set = "100%" under [context], so that results stay while they fit.'
    return _cache(name, trial, (trial.calls[0], pair[1]), model, advice)


def _reasoning(*trials: Trial) -> Check:
    name = "reasoning sent back"
    refusals = [one for trial in trials for one in trial.failures if one.kind == "reasoning"]
    if refusals:
        advice = "The model loses its reasoning. Have any gateway pass it on unchanged."
        return Check(name, "failed", refusals[0].message, advice)
    for trial in trials:
        for earlier, later in pairwise(trial.calls):
            if earlier.reply.entry.reasoning and not later.rebuilt:
                return Check(name, "held", "the provider accepted it")
    return Check(name, "not tried", "the model sent none")


def _typed_output(trial: Trial) -> Check:
    name = "typed output"
    if trial.paused:
        return Check(name, "not tried", NOT_REACHED)
    if trial.problem:
        return Check(
            name, "failed", trial.problem, "Do not rely on output schemas with this model."
        )
    return Check(name, "held", "the output fits its schema")


def _image(trial: Trial, colour: str, table: str) -> Check:
    name = "an image"
    if trial.paused:
        return Check(name, "not tried", NOT_REACHED)
    said = str(trial.result.output or "")
    if COLOURS.keys() & re.findall(r"\w+", said.lower()) == {colour}:
        return Check(name, "held", "the model named its colour")
    detail = trial.problem or f"the image is {colour}, and the model said {said[:80]!r}"
    return Check(name, "failed", detail, f"Set images = false under {table}.")


def _web_search(trial: Trial) -> Check:
    name = "the provider's web search"
    advice = "Set up a search service under [web] in the config."
    outputs = [event.output for event in trial.events if isinstance(event, ev.JobFinished)]
    text = outputs[0].text if outputs else trial.problem
    if outputs and not outputs[0].is_error and "\nhttp" in text:
        return Check(name, "held", "it gave pages with their addresses")
    if text.endswith(TRY_LATER) or not outputs:
        return Check(name, "not tried", text)
    return Check(name, "failed", text, advice)


def _features(rejected: frozenset[str]) -> Check:
    name = "optional features"
    if not rejected:
        return Check(name, "held", "the server rejected none")
    return Check(name, "adapted", f"requests now avoid: {'; '.join(sorted(rejected))}")
