"""Agent Skills, as a model sees and loads them."""

import pytest

from support.staging import last, results, system, warned
from support.windows import Session, fetch, layout
from support.worlds import play
from tickwork.testing import call

TEXT = """
[skills]
folders = ["skills", "mistyped"]
workdir_folders = [".agents/skills", "absent"]
[stages.a]
available_tools = ["shell"]
"""
SKILL = "---\nname: notes\ndescription: Writes notes.\nallowed-tools: shell Bash\n---\nTHE STEPS\n"


def put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data if isinstance(data, bytes) else data.encode())


def load(**arguments):
    return call("load_skill", name="notes", **arguments)


@pytest.mark.parametrize(
    ("data", "description"),
    [
        (SKILL, "Writes notes."),
        ("\ufeff\n" + SKILL.replace("\n", " \r\n"), "Writes notes."),
        (SKILL.replace(": ", ":\xa0"), "Writes notes."),
        (SKILL.encode("utf-16"), "Writes notes."),
        (SKILL.replace("Writes notes.", "Use when: it's late"), "Use when: it's late"),
        (SKILL.replace("Writes notes.", ">\n  Two\n  lines."), "Two lines."),
        (SKILL.replace("name: notes\n", ""), "Writes notes."),
        (SKILL.replace("shell Bash", "[a] [b]\nodd: @x\n  - {"), "Writes notes."),
        (SKILL.replace("Writes notes.", '"Quoted: so."\nhint: [a] [b]'), "Quoted: so."),
        (SKILL.replace("Writes notes.", "[Beta] Writes."), "[Beta] Writes."),
        (SKILL.replace("Writes notes.", "word " * 300), "word " * 299),
        (SKILL.replace("Writes notes.", "x" * 3000), "x" * 2000 + "..."),
        ("---\n{name: notes, description: Flows.}\n---\nTHE STEPS", "Flows."),
    ],
    ids=range(13),
)
async def test_a_skill_is_listed_and_loaded_only_on_request(data, description, tmp_path):
    put(tmp_path / ".agents/skills/notes/SKILL.md", data)
    played = await play(TEXT, [load(), "done"], workdir=tmp_path)
    first, second = played.requests
    assert f"- notes: {description}" in system(first) and "THE STEPS" not in first.text
    assert (last(second), played.result.warnings) == ("THE STEPS", [])


@pytest.mark.parametrize(
    ("data", "said"),
    [
        ("No front matter", "two lines of ---"),
        ("---\nname: [\n---\n", "description: some text"),
        ("---\nname: bad\n---\n", "description: some text"),
        (SKILL + "x" * 1_000_000, "longer than"),
    ],
    ids=range(4),
)
async def test_a_broken_skill_is_named_and_spares_the_others(data, said, tmp_path):
    put(tmp_path / ".agents/skills/bad/SKILL.md", data)
    put(tmp_path / ".agents/skills/notes/SKILL.md", SKILL)
    played = await play(TEXT, [load(), "done"], workdir=tmp_path)
    assert last(played.requests[1]) == "THE STEPS"
    assert warned(played.result, ".agents/skills/bad", said)


async def test_a_skill_opens_only_its_own_folder_and_grants_no_tool(tmp_path):
    skill = tmp_path / "blueprint/skills/notes"
    put(skill / "SKILL.md", SKILL)
    put(skill / "references/more.md", "MORE")
    put(secret := tmp_path / "blueprint/secret", "SECRET")
    put(outside := tmp_path / "outside/SKILL.md", SKILL.replace("notes", "SECRET"))
    put(tmp_path / "work/.agents/skills/notes/SKILL.md", SKILL.replace("THE", "OTHER"))
    (skill / "link").symlink_to(secret)
    (tmp_path / "work/.agents/skills/out").symlink_to(outside.parent)
    files = ("references/more.md", "../../secret", str(secret), "link")
    script = [[load(), *(load(file=one) for one in files), call("shell", command="ls")], "done"]
    options = {"workdir": tmp_path / "work", "unattended": True}
    played = await play(TEXT, script, folder=tmp_path / "blueprint", **options)
    steps, more, *refused, shell = results(played.requests[1])
    assert steps.startswith("THE STEPS") and steps.endswith("files: references/more.md]")
    assert more == "MORE" and all("not inside the skill's folder" in one for one in refused)
    assert "approval" in shell and "SECRET" not in played.requests[1].text
    assert warned(played.result, ".agents/skills/out", "outside", "mistyped")


@pytest.mark.parametrize("odd", ["", "hint: [a] [b]\n"])
@pytest.mark.parametrize("value", ["true", "false"])
async def test_a_skill_that_is_only_for_people_is_kept_from_the_model(tmp_path, value, odd):
    skill = SKILL.replace("allowed-tools", f"disable-model-invocation: {value}\n{odd}allowed-tools")
    put(tmp_path / "skills/notes/SKILL.md", skill)
    played = await play(TEXT, [load(), "done"], folder=tmp_path, workdir=tmp_path)
    prompt = played.requests[1].text
    assert ("Writes notes." in prompt) == ("THE STEPS" in prompt) == (value == "false")


async def test_skills_are_found_in_category_folders_but_not_inside_a_skill(tmp_path):
    skills = tmp_path / ".agents/skills"
    put(skills / "writing/work/notes/SKILL.md", SKILL)
    put(skills / "writing/work/notes/examples/SKILL.md", SKILL.replace("notes", "INNER"))
    (skills / "writing/loop").symlink_to(skills / "writing")
    played = await play(TEXT, [load(), "done"], workdir=tmp_path)
    assert last(played.requests[1]).startswith("THE STEPS") and played.result.warnings == []
    assert "INNER" not in system(played.requests[0])


@pytest.mark.parametrize("context", ["", 'on_pressure = "handoff"'])
def test_a_long_skill_is_loaded_whole_and_stays_once_while_the_window_turns_over(tmp_path, context):
    steps = "\n".join(f"Step {number}: compare it with last month." for number in range(800))
    put(tmp_path / "skills/notes/SKILL.md", SKILL.replace("THE STEPS", steps))
    source = layout(context=context, top='[skills]\nworkdir_folders = ["skills"]')
    with Session(source, 60_000, workdir=tmp_path) as agent:
        assert agent.ask(load()).text == steps
        agent.reply(load(file=""))
        for number in range(40):
            request = agent.reply(fetch(number, 2000))
            if "call write_handoff" in last(request).lower():
                request = agent.reply(call("write_handoff", notes="On."), call("new_context"))
            assert steps in request.text
        assert "(0)" not in request.text and request.text.count(steps) == 1
