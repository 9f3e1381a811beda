"""Coming back to a run, and what a person can do at its prompt."""

import json
from pathlib import Path

import pytest

from support.model_server import Answer, call
from support.pictures import image
from tickwork.testing import replay

CHAT = '[stages.talk]\nmode = "chat"'
FOLLOWED = 'follow_up_stage = "work"\n[stages.work]'
PLANNED = """[stages.plan]
transitions.work = {}
[[stages.plan.interaction_points]]
name = "approve"
options = ["Yes", "Revise", "No"]
directives.Revise = "Ask what to change."
abort_options = ["No"]
[stages.work]"""
WAITING = r"> Type a message.*$"
ESC = "\x1b"


def numbered(user):
    return user.serve(lambda seen: f"reply {len(user.server.seen)}")


def enter(terminal, keys, then):
    terminal.type(f"{keys}\r")
    terminal.see(rf"(?s){then}.*{WAITING}")


def refuse(terminal, keys, why):
    """The line comes back to be mended, and is then cleared."""
    terminal.type(f"{keys}\r")
    terminal.see(rf"(?s){why}.*> {keys}$")
    terminal.type("\x03")
    terminal.see(WAITING)


def leave(terminal):
    terminal.type("\x04")
    return terminal.wait()


def test_resume_takes_the_run_of_this_folder_that_changed_last(user):
    numbered(user)
    name = user.blueprint(CHAT)
    assert "tickwork ps" in user("resume", code=2).stderr
    Path("other").mkdir()
    Path("rows.csv").write_text("task\nA row.\n")
    for id in ("older", "newer"):
        user("run", name, "-t", f"Task {id}.", "--id", id, code=3)
    assert user.json("resume", code=3)["run_id"] == "newer"
    user("send", "older", "More.")
    user("run", name, "-t", "Elsewhere.", "--workdir", "other", code=3)
    user("run", name, "--tasks", "rows.csv", code=3)
    user("run", name, code=3)
    user("run", user.blueprint(name="once"), "-t", "Ends.")
    resumed = user("resume", code=3)
    assert "Resuming older (bp): Task older." in resumed.stderr
    assert "More." in user.server.seen[-1].text
    rows = [row.split() for row in user("ps").stdout.splitlines()]
    assert rows[0][-2:] == ["FOLDER", "TASK"]
    assert next(row[7] for row in rows if "Elsewhere." in row).endswith("/other")
    assert rows[-1][7:10] == [".", "Task", "older."]


def test_a_unique_prefix_names_a_run_in_every_command(user):
    numbered(user)
    name = user.blueprint(CHAT)
    for id in ("night", "nightly", "job-12"):
        user("run", name, "-t", f"Task {id}.", "--id", id, code=3)
    generated = user.json("run", name, "-t", "x", code=3)["run_id"]
    for length in range(1, 12):
        assert user.json("show", generated[:length])["run_id"] == generated
    assert user.json("show", "night")["run_id"] == "night"
    assert "nightly  Task nightly." in user("show", "ni", code=2).stderr
    assert "no run 'job-1'" in user("prune", "job-1", code=2).stderr
    assert "no run ''" in user("cancel", "", code=2).stderr
    for command in ("context", "export", "fork", "interrupt", "pause"):
        user(command, "nightl")
    assert "nightly/main: message recorded" in user("send", "nightl/main", "More.").stderr
    assert user.json("resume", "nightl", code=3)["run_id"] == "nightly"
    assert user.json("prune", "night")["deleted"] == ["night"]
    for command in ("prune", "cancel"):
        assert "If you mean nightly," in user(command, "night", code=2).stderr
        user(command, generated[:3], code=2)
    user("cancel", generated[:6])
    assert user.json("prune", generated[:6])["deleted"] == [generated]


def test_ps_gives_up_columns_to_keep_the_task_on_a_narrow_terminal(user):
    numbered(user)
    task = "Mend the parser, and run its tests."
    user("run", user.blueprint(CHAT), "-t", task, "--id", "a-long-name-" * 2, code=3)
    terminal = user.terminal("ps")
    assert terminal.wait() == 0
    header, row = terminal.shown.splitlines()
    assert row.endswith(task) and "TOKENS" not in header


def test_a_resumed_chat_shows_its_last_exchanges_and_is_listed_by_its_first_message(user):
    numbered(user)
    terminal = user.terminal("run", user.blueprint(CHAT))
    terminal.see(WAITING)
    for number in range(1, 5):
        enter(terminal, f"question {number}", f"reply {number}")
    assert leave(terminal) == 3
    assert user.json("ps")[0]["task"] == "question 1"
    terminal = user.terminal("resume")
    terminal.see(WAITING)
    exchanges = "".join(f"\n\n> question {number}\n\nreply {number}" for number in (2, 3, 4))
    assert f"… 1 earlier message{exchanges}" in terminal.shown
    assert terminal.shown.count("reply 4") == 1


def test_the_changed_files_include_those_from_before_a_resume(user):
    first, second, third = (call("write_file", path=name, content="x") for name in "abc")
    user.serve(first, "One.", second, third, "Two.")
    terminal = user.terminal("run", user.blueprint(CHAT, tools=["write_file"]), "-t", "x")
    terminal.see(r"(?s)a \(new file\).*REASON\n>$")
    enter(terminal, "y", r"One\.")
    terminal.type("more\r")
    terminal.see(r"(?s)b \(new file\).*REASON\n>$")
    terminal.type("y\r")
    terminal.see(r"(?s)c \(new file\).*REASON\n>$")
    assert leave(terminal) == 3
    terminal = user.terminal("resume")
    terminal.see(r"REASON\n>$")
    enter(terminal, "y", r"Two\.\n\nEdited 2 files\n  b\n  c  \+1 -0\n")


def test_a_blueprint_with_follow_ups_asks_for_its_task_and_any_other_needs_one(user):
    server = numbered(user)
    assert "needs a task" in user("run", user.blueprint(name="once"), code=2).stderr
    assert "needs a task" in user("run", user.blueprint(FOLLOWED), code=2).stderr
    terminal = user.terminal("run", "bp")
    terminal.see("Type the task")
    assert leave(terminal) == 0
    assert not server.seen and user.json("ps") == []
    terminal = user.terminal("run", "bp")
    terminal.see("Type the task")
    terminal.type("/model lab/other\r")
    terminal.see(r"(?s)The model is lab/other.*Type the task[^\n]*$")
    enter(terminal, "Mend it.", "reply 1")
    assert server.seen[0].model == "other" and user.json("ps")[0]["task"] == "Mend it."
    user("run", "once", "--task", "")


def test_commands_are_obeyed_and_never_reach_the_model(user):
    server = numbered(user)
    terminal = user.terminal("run", user.blueprint(CHAT), "-t", "x", "--max-cost", "2")
    terminal.see(rf"(?s)reply 1.*{WAITING}")
    enter(terminal, "/help", r"/compact +Summarise.*@path")
    enter(terminal, "/cost", r"1 call, .*The limit is \$2\.00")
    enter(terminal, "/context", r"holds about \d+ tokens of [\d,]+ .*\d+  conversation")
    enter(terminal, "/compact", "too little to compact")
    enter(terminal, "/model", r"The model is lab/m\.")
    refuse(terminal, "/model a/b c", "no spaces")
    refuse(terminal, "/model nobody/m", "nobody.*needs")
    refuse(terminal, "/cots", r"'/cots'.*/cost")
    refuse(terminal, "/new please", "takes nothing")
    assert len(server.seen) == 1
    enter(terminal, "/etc/hosts is odd", "reply 2")
    enter(terminal, " /tmp", "reply 3")
    assert server.seen[-1].of("user")[-1] == "/tmp" and "/co" not in server.seen[-1].text


def test_a_new_model_and_a_compaction_last_through_a_resume_a_replay_and_a_fork(user):
    def policy(seen):
        return (
            "THE-SUMMARY"
            if "summary" in seen.of("user")[-1]
            else f"reply {len(server.seen)} {long}"
        )

    long = "and so on " * 60
    server = user.serve(policy)
    terminal = user.terminal("run", user.blueprint(CHAT), "--id", "r")
    terminal.see(WAITING)
    enter(terminal, "/model", r"The model is lab/m\.")
    enter(terminal, "/context", "tokens of 200,000")
    for number in (1, 2, 3):
        enter(terminal, f"question {number}", f"reply {number}")
    enter(terminal, "/compact", r"freed \d+ tokens")
    enter(terminal, "go on", "reply 5")
    request = server.seen[-1].text
    assert "THE-SUMMARY" in request and "reply 3" in request and "reply 2" not in request
    enter(terminal, "/model lab/other", "now lab/other")
    enter(terminal, "again", "reply 6")
    assert leave(terminal) == 3
    user("send", "r", "once more")
    user("resume", "r", code=3)
    assert [seen.model for seen in server.seen[-3:]] == ["m", "other", "other"]
    user("export", "r", "-o", "r.jsonl")
    assert replay("r.jsonl").status == "waiting"
    user("fork", "r", "--id", "f", "--model", "lab/third")
    user("resume", "f", code=3)
    assert server.seen[-1].model == "third"


def test_a_new_run_has_the_options_and_none_of_the_conversation(user):
    server = numbered(user)
    name = user.blueprint(CHAT, tools=["list_dir", "shell"])
    options = ["--deny", "shell", "--max-tokens", "90k", "--metadata", "user=ann", "--id", "old"]
    options += ["--account", "acme"]
    terminal = user.terminal("run", name, "-t", "First topic.", *options)
    terminal.see(rf"(?s)reply 1.*{WAITING}")
    terminal.type("/new\r")
    terminal.see(r"(?s)tickwork resume old.*Type the task[^\n]*$")
    enter(terminal, "Second topic.", "reply 2")
    enter(terminal, "/cost", r"1 call.*90,000 tokens")
    assert "First topic." not in server.seen[-1].text and "shell" not in server.seen[-1].tools
    new, old = user.json("ps")
    assert (new["metadata"], old["status"]) == ({"user": "ann"}, "waiting")
    assert '"calls": 2' in user("accounts", "acme", "--json").stdout


def test_a_mention_completes_and_attaches_its_file(user):
    server = numbered(user)
    Path("work/my notes").mkdir(parents=True)
    Path("work/my notes/plan.md").write_text("```\nTHE-PLAN\n```\n")
    Path("work/alpha.py").write_text("ALPHA")
    Path("work/alps.png").write_bytes(image())
    Path("work/blob").write_bytes(b"\x7fELF\x01" + bytes(range(256)))
    terminal = user.terminal("run", user.blueprint(CHAT), "--workdir", "work")
    terminal.see(WAITING)
    terminal.type("Read @m\t")
    terminal.see('@"my notes/$')
    terminal.type("\t")
    terminal.see('@"my notes/plan.md"$')
    terminal.type(" and @alp\t")
    terminal.see(r"alpha\.py *\n *alps\.png")
    terminal.type("\t")
    terminal.see(r"and @alpha\.py")
    terminal.type("\r")
    terminal.see(r"and @alpha\.py$")
    enter(terminal, ", as @property does.", r"attached alpha\.py.*reply 1")
    sent = server.seen[-1].of("user")[-1]
    assert "plan.md:\n````\n```\nTHE-PLAN\n```\n````" in sent and sent.endswith("ALPHA\n```")
    refuse(terminal, "@blob", "not text")
    enter(terminal, "See @alps.png", "reply 2")
    assert "data:image/png" in json.dumps(server.seen[-1].body) and len(server.seen) == 2
    enter(terminal, "\x1b[200~curl -d @alpha.py\x1b[201~", "reply 3")
    assert server.seen[-1].of("user")[-1] == "curl -d @alpha.py"


def test_what_is_typed_at_a_checkpoint_is_the_revision(user):
    server = user.serve("Plan one.", "Plan two.", "Done.")
    terminal = user.terminal("run", user.blueprint(PLANNED), "-t", "x", "--id", "r")
    terminal.see(r"say what to change\.\n>$")
    for slip in ("7", "ok", "revsie"):
        terminal.type(f"{slip}\r")
        terminal.see(rf"> {slip}\nanswer with one of.*\n>$")
    terminal.type("/cost\r")
    terminal.see(r"1 call.*\n>$")
    terminal.type("No tabs, please.\r")
    terminal.see(r"(?s)Plan two.*say what to change\.\n>$")
    assert "No tabs, please." in server.seen[-1].text and "Ask what" not in server.seen[-1].text
    terminal.type("y\r")
    assert terminal.wait() == 0
    user("export", "r", "-o", "r.jsonl")
    assert replay("r.jsonl").output == "Done."


def test_a_commands_output_is_seen_while_it_runs_and_kept_after_a_stop(user):
    server = user.serve(call("shell", command="echo $((6 * 7)) passed; sleep 100"), "Very well.")
    name = user.blueprint(CHAT, tools=["shell"])
    terminal = user.terminal("run", name, "-t", "x", "--allow", "shell", "--id", "r")
    terminal.see(r"(?s)42 passed.*Type to steer")
    terminal.type(ESC)
    terminal.see(rf"(?s)✗ shell[^\n]*\n    42 passed\n.*Stopped.*{WAITING}")
    enter(terminal, "What did it print?", r"Very well\.")
    *_, output, message = server.seen[-1].of("user")
    assert "was killed" in output and "42 passed" in output and message == "What did it print?"
    assert leave(terminal) == 3
    user("export", "r", "-o", "r.jsonl")
    assert replay("r.jsonl").status == "waiting"


@pytest.mark.parametrize("reply", ["Next: direct", "It is small. **Next:** direct"])
def test_a_request_for_a_stage_is_not_shown_and_underscores_are(user, reply):
    user.serve(Answer(reply), "See __init__.py and _a_b_.\n\nNext: lunch")
    text = '[stages.plan]\ntransitions.direct.condition = "requested"\n[stages.direct]'
    terminal = user.terminal("run", user.blueprint(text), "-t", "x")
    assert terminal.wait() == 0
    assert "See __init__.py and _a_b_.\n\nNext: lunch" in terminal.shown
    assert "Next: d" not in terminal.text
    assert ("It is small.\n" in terminal.shown) == ("small" in reply)
