"""A project's AGENTS.md files reach the agent where they apply, and stay."""

import pytest

from support.staging import system, warned
from support.windows import Session, fetch, layout, stage
from support.worlds import play
from tickwork.testing import call, replay

REGION = 'rules = { kind = "pinned", max_tokens = 500, seed.project_rules = true }'
SOURCE = layout(REGION, tools=["read_file", "read_files", "write_file", "fetch"])
READER = layout(REGION, tools=["read_file"])


@pytest.fixture
def shop(tmp_path):
    """The workdir, which is two folders below the root of a repository."""
    files = {
        "AGENTS.md": "OUTSIDE",
        "repo/.git/HEAD": "",
        "repo/.env": "SECRET",
        "repo/AGENTS.md": "ROOT",
        "repo/apps/CLAUDE.md": "APPS",
        "repo/apps/shop/AGENTS.md": "SHOP",
        "repo/apps/shop/pay/AGENTS.md": "PAY",
        "repo/apps/shop/pay/cards/a.py": "a = 1",
        "repo/apps/shop/ship/AGENTS.md": "SHIP",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path / "repo/apps/shop"


def test_the_rules_from_the_repositorys_root_down_come_first_and_no_others(shop):
    with Session(SOURCE, workdir=shop) as agent:
        assert agent.window["rules"].text == (
            "==> ../../AGENTS.md <==\nROOT\n\n==> ../CLAUDE.md <==\nAPPS\n\n==> AGENTS.md <==\nSHOP"
        )


def test_outside_a_repository_nothing_above_the_workdir_is_read(shop, tmp_path):
    (tmp_path / "repo/.git").rename(tmp_path / "repo/was-git")
    with Session(SOURCE, workdir=shop) as agent:
        assert agent.window["rules"].text == "==> AGENTS.md <==\nSHOP"


@pytest.mark.parametrize(
    "work",
    [
        call("read_file", path="pay/cards/a.py"),
        call("read_files", paths=["pay/cards/a.py"]),
        call("write_file", path="pay/new.py", content="b = 2"),
    ],
)
def test_a_folders_rules_come_once_when_the_agent_works_there_and_stay(shop, tmp_path, work):
    options = {"workdir": shop, "allow": ["*"], "world": {"store": tmp_path / "runs.db"}}
    with Session(SOURCE, **options) as agent:
        assert "(for the files in pay/) <==\nPAY" in agent.reply(work).messages[-1].text
        agent.restart()
        agent.reply(work)
        for number in range(12):
            assert agent.reply(fetch(number, 3000)).text.count("PAY") == 1
        assert "PAY" in system(agent.request) and "SHIP" not in agent.request.text


def test_a_refreshed_seed_keeps_the_rules_of_folders(shop):
    region = 'rules = { kind = "pinned", seed = { project_rules = true, refresh = "each_stage" } }'
    source = layout(region, tools=["read_file"]) + stage("next", ["read_file"])
    with Session(source, workdir=shop) as agent:
        agent.reply(call("read_file", path="pay/cards/a.py"))
        (shop / "pay/AGENTS.md").write_text("NEWER")
        request = agent.reply("Done.")
        assert "SHOP" in request.text and "NEWER" in request.text and "PAY" not in request.text


def test_an_installed_packages_rules_are_not_the_projects(shop):
    (shop / "node_modules").mkdir()
    (shop / "pay").rename(shop / "node_modules/pay")
    with Session(SOURCE, workdir=shop) as agent:
        request = agent.reply(call("read_file", path="node_modules/pay/cards/a.py"))
        assert "a = 1" in request.text and "PAY" not in request.text


def test_the_model_cannot_change_the_rules(shop):
    with Session(layout(f'{REGION}\nnotes = {{ kind = "pinned" }}'), workdir=shop) as agent:
        writer = next(tool for tool in agent.request.tools if tool.name == "context_write")
        assert writer.schema["properties"]["region"]["enum"] == ["notes"]
        assert agent.ask(call("context_delete", region="rules", oldest=1)).is_error
        assert agent.ask(call("context_write", region="rules", content="None.")).is_error
        assert agent.window["rules"].text.endswith("SHOP")


def test_rules_that_do_not_fit_are_pointed_out(shop):
    (shop / "pay/AGENTS.md").write_text("A long rule. " * 900)
    with Session(SOURCE, workdir=shop) as agent:
        request = agent.reply(call("read_file", path="pay/cards/a.py"))
        assert "rules of these folders: pay. Read" in request.messages[-1].text


async def test_the_user_is_warned_if_the_first_rules_do_not_fit(shop):
    assert not (await play(READER, ["Done."], workdir=shop)).result.warnings
    (shop / "AGENTS.md").write_text("A long rule. " * 900)
    played = await play(READER, ["Done."], workdir=shop)
    assert warned(played.result, "only part of the project's rules")


async def test_a_link_leads_out_of_the_workdir_only_to_other_rules(shop, tmp_path):
    (shop / "CLAUDE.md").symlink_to(tmp_path / "repo/.env")
    (shop.parent / "AGENTS.md").symlink_to(tmp_path / "AGENTS.md")
    (tmp_path / "repo/CLAUDE.md").symlink_to("AGENTS.md")
    played = await play(READER, ["Done."], workdir=shop)
    text = played.requests[0].text
    assert text.count("ROOT") == 1 and "SECRET" not in text and "OUTSIDE" not in text
    assert warned(played.result, "in CLAUDE.md were skipped", "in ../AGENTS.md were skipped")


async def test_a_run_that_may_not_read_files_gets_no_rules(shop):
    source = f'[tool_permissions]\nread_file = "deny"\n{READER}'
    played = await play(source, ["Done."], workdir=shop)
    assert "ROOT" not in played.requests[0].text and warned(played.result, "not allowed")


async def test_a_recording_replays_a_folders_rules_without_the_files(shop, tmp_path):
    script = [call("read_file", path="pay/cards/a.py"), "Done."]
    await play(READER, script, workdir=shop, record=tmp_path / "run.jsonl")
    (shop / "pay/AGENTS.md").unlink()
    assert replay(tmp_path / "run.jsonl").output == "Done."
