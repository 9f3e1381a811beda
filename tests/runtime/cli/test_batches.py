import json
import re
import shlex
from pathlib import Path

import pytest

from support.model_server import Answer, call
from tickwork import UsageError
from tickwork.runtime.batch import task_file as task_files
from tickwork.runtime.batch import text_input

CSV = 'id,task,lang,Owner\na,"Café, ""now""\nplease",fr,ops\nb,Count,de,dev\n'
ROWS = [
    {"id": "a", "task": 'Café, "now"\nplease', "lang": "fr", "Owner": "ops"},
    {"id": "b", "task": "Count", "lang": "de", "Owner": "dev"},
]
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def delimited(mark):
    return re.sub(",(?! )", mark, CSV)


def read(data, column="task"):
    Path("tasks").write_bytes(data.encode() if isinstance(data, str) else data)
    return [
        (row.row, str(row)) if isinstance(row, Exception) else row
        for row in task_files.TaskFile("tasks", column, ["lang"], print)
    ]


def lines(done):
    return {row["id"]: row for row in map(json.loads, done.stdout.splitlines())}


def echo(seen):
    task = seen.of("user")[0].partition("\n")[0]
    return Answer("refused", status=400) if task == "bad" else task.upper()


SAVED = {
    "plain": CSV,
    "bom": CSV.encode("utf-8-sig"),
    "excel unicode text": delimited("\t").replace("\n", "\r\n").encode("utf-16"),
    "utf-16 unmarked": CSV.encode("utf-16-be"),
    "european excel": delimited(";").replace("\n", "\r\n").encode("cp1252"),
    "old mac": CSV.replace("\n", "\r"),
    "sep line": "sep=|\n" + delimited("|"),
    "title rows": "Tasks for May,,,\n,,,\n" + CSV,
    "header case": CSV.replace("id,task,lang", " ID , Task,LANG"),
    "blank rows": CSV.replace("\nb", "\n\n,,,\n  \nb") + ",,,\n\n",
    "spare columns": CSV.replace("Owner", "Owner,,").replace("dev", "dev,,,,"),
    "spaces": CSV.replace(",fr", " , fr").replace("a,", "a, "),
    "header again": CSV.replace("\nb", "\nid,task,lang,Owner\nb"),
    "from a chat": f"```csv\n{CSV}```\n",
    "jsonl": JSONL,
    "jsonl from powershell": ("\r\n" + JSONL.replace('"task"', '"Task"')).encode("utf-16"),
    "json list": json.dumps(ROWS, indent=2),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(user, form):
    assert [{k: v for k, v in row.items() if k != "_row"} for row in read(SAVED[form])] == ROWS


def test_a_single_column_keeps_its_commas(user):
    assert [row["task"] for row in read('Task\na, b; c\n"d,\ne"\n')] == ["a, b; c", "d,\ne"]


def test_a_bad_row_is_numbered_as_a_spreadsheet_would_and_spoils_no_other(user):
    rows = read('id,task,lang\n1,"two\nlines"\n\n2,"open\n3,ok\n4,a,b,c\n5,,fr\n6,"last"\n')
    assert [row["id"] for row in rows if isinstance(row, dict)] == ["1", "3", "6"]
    bad = dict(row for row in rows if isinstance(row, tuple))
    assert list(bad) == [4, 6, 7]
    assert "quotes" in bad[4] and "4 cells, not 3" in bad[6] and "no task" in bad[7]


@pytest.mark.parametrize("text", ["task\n{}\nshort\n", '{{"task": "a"}}\n{}\n"short"\n'])
def test_a_row_past_the_limit_is_refused_alone(user, monkeypatch, text):
    monkeypatch.setattr(task_files, "MAX_ROW", 1 << 18)
    *_, long, short = read(text.format("x" * (1 << 20)))
    assert (long, short) == ((2, task_files.TOO_LONG), {"task": "short", "_row": 3})


@pytest.mark.parametrize(
    ("text", "column", "said"),
    [
        ("id;prompt\n1;x\n", "task", "choose from: id, prompt"),
        ("lang,prompt\nfr,x\n", "promt", "did you mean 'prompt'"),
        ("task,Task\na,b\n", "task", "two columns are named task"),
        ("task\n\n", "task", "has no rows"),
        ('[\n{"task": 1},\n', "task", "tasks:3: not JSON"),
    ],
)
def test_a_file_that_cannot_be_used_says_why(user, text, column, said):
    with pytest.raises(UsageError, match=said):
        read(text, column)


def test_every_row_gets_a_line_and_a_bad_one_exits_1(user):
    user.serve(echo)
    Path("t.jsonl").write_text('{"id": "x", "task": "a"}\n\n{oops\n"bad"\n{"id": 9}\n"b"\n')
    results = lines(user("run", user.blueprint(), "--tasks", "t.jsonl", code=1))
    outputs = {id: row["output"] for id, row in results.items()}
    assert outputs == {"x": "A", "2": "", "3": "", "9": "", "5": "B"}
    assert results["2"]["error"].startswith("row 3: it is not one line of JSON")
    assert "refused" in results["3"]["error"]


def test_columns_become_the_task_inputs_and_metadata(user):
    server = user.serve(echo)
    regions = '[context.regions]\nlang = { kind = "pinned", max_tokens = 99, seed = "input" }\n'
    Path("t.csv").write_text("The Prompt,lang,team\na,fr,ops\nb,,dev\n")
    options = ["--task-column", "the_prompt", "-i", "lang=en", "--concurrency", "1"]
    user("run", user.blueprint(regions + "[stages.work]"), "--tasks", "t.csv", *options)
    assert [re.search(r"## lang\n(.*)", seen.text)[1] for seen in server.seen] == ["fr", "en"]
    assert [run["metadata"] for run in user.json("ps")] == [{"team": "dev"}, {"team": "ops"}]


def test_the_printed_command_finishes_a_batch_that_met_its_limit(user):
    server = user.serve(echo)
    Path("t.csv").write_text("task\n" + "".join(f"t{n}\n" for n in range(12)))
    options = ["--tasks", "t.csv", "--concurrency", "1", "--max-tokens", "650"]
    name = user.blueprint(f'[stages.work]\nsystem_prompt = "{"Be brief. " * 20}"')
    first = user("run", name, *options, code=3)
    assert 0 < len(server.seen) < 12
    again = shlex.split(first.stderr.splitlines()[-1].replace(" 650", " 50k"))[1:]
    outputs = {id: row["output"] for id, row in lines(user(*again)).items()}
    assert outputs == {str(n + 1): f"T{n}" for n in range(12)}
    assert len(server.seen) == 12


def test_a_row_that_waits_goes_on_once_it_is_answered(user):
    user.serve(call("ask_user_text", prompt="Who?"), "thanks")
    Path("t.csv").write_text("task\na\n")
    args = ["run", user.blueprint(tools=["ask_user_text"]), "--tasks", "t.csv", "--id", "b"]
    user("answer", lines(user(*args, code=3))["1"]["run_id"], "me")
    assert lines(user(*args))["1"]["output"] == "thanks"


def test_failed_rows_get_another_try_only_when_asked_and_later_passes_show_it(user):
    server = user.serve(echo)
    Path("t.csv").write_text("id,task\na,good\nb+2,fine\nb,bad\n")
    first = user("run", user.blueprint(), "--tasks", "t.csv", code=1)
    *plain, flag = shlex.split(first.stderr.splitlines()[-1])[1:]
    assert flag == "--retry-failed"
    user(*plain, code=1)
    assert len(server.seen) == 3
    assert lines(user(*plain, flag, code=1))["b"]["run_id"].endswith(":b+2")
    Path("t.csv").write_text("id,task\na,good\nb+2,fine\nb,mended\n")
    for args in ([*plain, flag], plain, [*plain, flag]):
        outputs = {id: row["output"] for id, row in lines(user(*args)).items()}
        assert outputs == {"a": "GOOD", "b+2": "FINE", "b": "MENDED"}
    assert len(server.seen) == 5
    assert "--id" in user("run", user.blueprint(), "--tasks", "t.csv", flag, code=2).stderr


@pytest.mark.parametrize("row", ["{},en", "same,{}", "Classify this. " * 20 + "{},en"])
def test_a_row_that_has_changed_never_gets_the_old_rows_answer(user, row):
    user.serve(echo)
    regions = '[context.regions]\nlang = { seed = "input" }\n' if row == "same,{}" else ""
    args = ["run", user.blueprint(regions + "[stages.work]"), "--tasks", "t.csv", "--id", "b"]
    Path("t.csv").write_text("task,lang\n" + row.format("one"))
    assert lines(user(*args)) == lines(user(*args))
    Path("t.csv").write_text("task,lang\n" + row.format("two"))
    assert "another task or inputs" in lines(user(*args, code=1))["1"]["error"]


def test_another_blueprint_under_an_old_id_is_warned_of(user):
    user.serve(echo)
    Path("t.csv").write_text("task\na\nb\n")
    args = ["--tasks", "t.csv", "--id", "b", "--quiet"]
    assert "warning" not in user("run", user.blueprint(), *args).stderr
    done = user("run", user.blueprint('[stages.work]\nsystem_prompt = "Be brief."'), *args)
    assert done.stderr.count("warning: batch b has rows that were started with another blue") == 1


def test_a_batch_says_that_it_waits_for_an_outage_and_then_finishes(user):
    server = user.serve(lambda seen: echo(seen) if len(server.seen) > 8 else Answer(status=503))
    Path("t.csv").write_text("task\na\nb\n")
    done = user("run", user.blueprint(), "--tasks", "t.csv", "--concurrency", "1")
    assert {id: row["output"] for id, row in lines(done).items()} == {"1": "A", "2": "B"}
    assert done.stderr.count("rows wait and try again") == 1


def test_a_deeply_nested_answer_does_not_end_the_batch(user):
    user.serve(lambda seen: "[" * 600 + "]" * 600)
    Path("t.csv").write_text("task\na\nb\n")
    results = lines(user("run", user.blueprint(), "--tasks", "t.csv")).values()
    assert [(len(row["output"]), row["data"]) for row in results] == [(1200, None)] * 2


def test_an_accent_beyond_the_start_of_a_file_is_read_too(user, monkeypatch, capsys):
    monkeypatch.setattr(text_input, "_SAMPLE", 16)
    rows = read("task\nA first row that is plain\nCafé, 5 €\nDéjà vu\n".encode("cp1252"))
    assert [row["task"] for row in rows[1:]] == ["Café, 5 €", "Déjà vu"]
    assert capsys.readouterr().out.count("is read as cp1252") == 1


def test_results_keep_the_rows_other_columns(user):
    user.serve(echo)
    Path("rows.csv").write_text("id,task,Owner\na,Count,ops\nb,,dev\n")
    rows = lines(user("run", user.blueprint(), "--tasks", "rows.csv", code=1))
    assert [rows[id]["metadata"] for id in "ab"] == [{"Owner": "ops"}, {"Owner": "dev"}]


def test_a_batch_can_take_the_flex_tier(user):
    server = user.serve(echo)
    Path("tasks.csv").write_text(CSV)
    user("run", user.blueprint(), "--tasks", "tasks.csv", "--tier", "flex")
    assert [seen.body["service_tier"] for seen in server.seen] == ["flex", "flex"]
