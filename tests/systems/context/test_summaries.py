"""Who writes a summary, what they are shown, and what a summary must not replace."""

import re

import pytest

from support.windows import TASK, fetch, layout, probe, stage, text
from tickwork import ProviderError, Reply, events
from tickwork.testing import call


def until_summaries(agent, count=1):
    while (
        sum(
            bool(e.summary and e.summary.note == "summary")
            for e in agent.events(events.EntriesRemoved)
        )
        < count
    ):
        agent.reply(fetch(len(agent.requests), 150))
    return agent


def summary(agent):
    return next(entry for entry in agent.request.messages if entry.note == "summary")


def test_the_request_is_the_last_one_with_what_followed_and_one_message(start):
    source = stage(more="model.parameters.temperature = 0.3")
    agent = until_summaries(start(source))
    (asked,), last = agent.summaries, agent.requests[-2]
    assert (asked.system, asked.tools, asked.parameters) == (
        last.system,
        last.tools,
        last.parameters,
    )
    assert asked.messages[: len(last.messages)] == last.messages and asked.allowed == ()
    assert "before your last 3 turns" in asked.messages[-1].text


def test_its_taint_is_that_of_all_that_its_writer_saw(start):
    top = '[security]\ntools.probe.output = "private"'
    agent = start(layout('r = { kind = "pinned" }', routes='probe = "r"', top=top))
    while agent.request.tokens < 11_200:
        agent.reply(fetch(len(agent.requests), 150))
    agent.reply(probe("secret", 900))
    (gone,) = agent.events(events.EntriesRemoved)
    assert gone.summary.taint == 2 and agent.window["r"].entries[-1].id not in gone.ids


@pytest.mark.parametrize(
    "failure", [Reply("Let me look.", (fetch("A"),)), "", ProviderError("long", "overflow")]
)
def test_if_that_request_fails_a_transcript_with_the_task_is_tried(start, failure):
    def summarize(request):
        if request.tools and isinstance(failure, ProviderError):
            raise failure
        return failure if request.tools else "FROM-TRANSCRIPT"

    agent = until_summaries(start(layout(), summarize=summarize))
    assert summary(agent).text.endswith("FROM-TRANSCRIPT") and not agent.warnings()
    assert TASK in agent.summaries[1].text


@pytest.mark.parametrize("top", ["", '[compaction]\nmodel = "test/other"'])
def test_one_that_was_cut_off_is_asked_for_again_shorter(start, top):
    replies = iter([Reply("It beg", stop="length"), "Short."])
    agent = until_summaries(start(layout(top=top), summarize=lambda request: next(replies)))
    words = [int(re.search(r"(\d+) words", one.messages[-1].text)[1]) for one in agent.summaries]
    assert words[1] == words[0] // 2 and summary(agent).text.endswith("]\nShort.")
    assert not agent.warnings()


def test_one_that_was_cut_off_twice_says_so_to_the_model_and_the_user(start):
    agent = until_summaries(start(layout(), summarize=lambda _: Reply("It beg", stop="length")))
    assert summary(agent).text.endswith("It beg [cut off]")
    assert "max_summary_tokens" in agent.warnings()[0]


def test_the_label_covers_what_earlier_summaries_covered(start):
    agent = until_summaries(start(layout()))
    first = re.search(r"h\d+ to", summary(agent).text)[0]
    assert first in summary(until_summaries(agent, 3)).text


def test_what_a_person_said_outlasts_any_number_of_summaries(start):
    more = 'tool_permissions.probe = "ask"\n' + (
        'interaction_points = [{ name = "p", options = ["Redo"], directives.Redo = "USE-RUST" }]'
    )
    agent = start(stage(tools=["fetch", "probe", "ask_user_text"], more=more))
    agent.reply(call("ask_user_text", prompt="Which port?"))
    agent.answer("q1", "PORT-" + "8" * 900)
    agent.reply(probe("A"))
    agent.answer("q2", "no: NEVER-PROBE")
    agent.reply("Done.")
    agent.answer("q3", "Redo")
    until_summaries(agent, 3)
    (quotes,) = (entry.text for entry in agent.request.messages if entry.note == "person")
    assert re.search(r"(?s)Which port\?.*PORT-8{900}.*NEVER-PROBE.*USE-RUST", quotes)
    assert "sets no rules" not in quotes


def test_when_there_is_no_room_the_latest_words_are_kept(start):
    agent = start(stage(more='mode = "chat"'), 8000, task="")
    for number in range(60):
        agent.send(f"MESSAGE-{number} " + "word " * 100)
        request = agent.reply("word " * 100) or agent.requests[-1]
    said = [int(number) for number in re.findall(r"MESSAGE-(\d+)", request.text)]
    assert said == list(range(said[0], 60)) and said[0] > 0
    assert any(entry.note == "person" for entry in request.messages)


def test_the_writer_of_a_transcripts_summary_sees_the_users_later_messages_and_can_think(start):
    def thinker(request):
        return Reply("", stop="length") if request.max_output_tokens < 3000 else "THOUGHT-OUT"

    agent = start(layout(top='[compaction]\nmodel = "test/other"'), summarize=thinker)
    agent.send("Forget the ticket, and LIST THE OWNERS.")
    until_summaries(agent, 2)
    assert all("LIST THE OWNERS" in asked.text for asked in agent.summaries)
    assert summary(agent).text.endswith("THOUGHT-OUT") and not agent.warnings()


def test_a_round_that_overfills_the_prompt_is_left_out_so_that_the_cache_is_still_read(start):
    agent = start(layout())
    while agent.request.tokens < 11_000:
        agent.reply(fetch(len(agent.requests), 150))
    last = agent.request
    agent.send("MIND THE LOGS.")
    agent.reply(fetch("A", 4000), fetch("B", 4000))
    asked = agent.summaries[0]
    assert asked.tools == last.tools and asked.messages[: len(last.messages)] == last.messages
    assert "MIND THE LOGS." in asked.text and "<A>" not in asked.text


@pytest.mark.parametrize("context", ["", "regions.conversation.max_items = 6"])
def test_a_task_whose_answer_has_left_does_not_look_open(start, context):
    agent = start(f"[context]\n{context}\n" + stage(more='mode = "chat"'), 8000)
    agent.reply("The ticket is in order.")
    assert "moved on" not in agent.send("Now count the pages.").text
    while any(entry.text == "The ticket is in order." for entry in agent.request.messages):
        agent.reply(text("said", 300), fetch(len(agent.requests)))
    task, mark, request, *_ = agent.request.messages
    assert (task.text, request.text) == (TASK, "Now count the pages.")
    assert "moved on" in mark.text and "The ticket is in order." in mark.text


def test_a_quoted_request_says_that_it_was_answered(start):
    agent = start(stage(more='mode = "chat"'), 8000, task="")
    agent.send("Drop the table.")
    agent.reply("Dropped.")
    agent.send("Now count the pages.")
    until_summaries(agent)
    [quotes] = [entry.text for entry in agent.request.messages if entry.key == "quotes"]
    assert "You have replied to all of it." in quotes and quotes.endswith("] Drop the table.")


def test_the_system_messages_that_open_a_history_outlast_every_summary(start):
    roles = {"system": "BE BRIEF", "developer": "NO EMOJI", "user": "Hi.", "assistant": "Hello."}
    history = [{"role": role, "content": content} for role, content in roles.items()]
    history.append({"role": "system", "content": "IT IS NOON"})
    agent = start(layout(), 6000, history=history)
    for number in range(20):
        request = agent.reply(text("thought", 200), fetch(number, 300))
        assert [entry.text for entry in request.messages[:2]] == ["BE BRIEF", "NO EMOJI"]
    assert agent.summaries and "IT IS NOON" not in request.text
    exported = [message["role"] for message in agent.wait(agent.run.messages())[:6]]
    assert exported == ["system", "system", "user", "assistant", "system", "user"]
