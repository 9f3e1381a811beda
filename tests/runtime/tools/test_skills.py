"""Agent Skills, as a model sees and loads them."""

import pytest

from support.staging import last, results, system, warned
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
    ],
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
        ("---\nname: [\n---\n", "not valid YAML"),
        ("---\nname: bad\n---\n", "description: some text"),
        (SKILL.replace("Writes", "x" * 1024), "over 1024"),
        (SKILL + "x" * 1_000_000, "longer than"),
    ],
    ids=range(5),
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


@pytest.mark.parametrize("value", ["true", "false"])
async def test_a_skill_that_is_only_for_people_is_kept_from_the_model(tmp_path, value):
    skill = SKILL.replace("allowed-tools", f"disable-model-invocation: {value}\nallowed-tools")
    put(tmp_path / "skills/notes/SKILL.md", skill)
    played = await play(TEXT, [load(), "done"], folder=tmp_path, workdir=tmp_path)
    prompt = played.requests[1].text
    assert ("Writes notes." in prompt) == ("THE STEPS" in prompt) == (value == "false")
