import json
import re
import sys
from pathlib import Path

import pytest

from support.staging import warned
from support.worlds import play
from tickwork import BlueprintError
from tickwork.blueprints.policy import McpServer
from tickwork.runtime.errors import ConfigError
from tickwork.runtime.home import load_config

FILE = """{
  // as an editor saves it
  "mcpServers": {
    "my notes": {"command": "npx", "args": ["-y", "a,]"], "env": {"PORT": 80}, "autoApprove": [],},
    "wiki": {"type": "sse", "url": "https://wiki.test//sse", "env": {}},
    "off": {"command": "old", "disabled": true}, /* not in use */
    "own": {"type": "unknown"}
  }
}"""


@pytest.mark.parametrize(
    ("encoding", "key"), [("utf-8", "mcpServers"), ("utf-8-sig", "servers"), ("utf-16", "servers")]
)
def test_servers_are_read_from_the_json_file_of_another_program(tmp_path, encoding, key):
    (tmp_path / "mcp.json").write_text(FILE.replace("mcpServers", key), encoding, newline="\r\n")
    config = tmp_path / "config.toml"
    config.write_text('mcp_files = ["mcp.json"]\n[mcp_servers.own]\ncommand = "mine"')
    assert load_config(config).mcp_servers == {
        "own": McpServer(command="mine"),
        "my_notes": McpServer(command="npx", args=("-y", "a,]"), env={"PORT": "80"}),
        "wiki": McpServer(url="https://wiki.test//sse", sse=True),
    }


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (None, "mcp.json.*cannot be read"),
        ('{\n/* a\nb */ "mcpServers": nope}', "mcp.json:3.*not valid JSON"),
        ("[]", 'no "mcpServers" object'),
    ],
)
def test_a_mistake_in_the_file_is_located(tmp_path, text, said):
    if text:
        (tmp_path / "mcp.json").write_text(text)
    with pytest.raises(ConfigError, match=said):
        load_config({"mcp_files": [tmp_path / "mcp.json"]})


@pytest.mark.parametrize(
    ("name", "entry", "said"),
    [
        ("a.b", {"url": "u"}, "named a_b, like an earlier"),
        ("bad", {}, "mcpServers.bad.*needs either command or url"),
        ("bad", {"command": "x", "args": 3}, "mcpServers.bad.args"),
        ("bad", "text", "mcpServers.bad"),
    ],
)
def test_one_bad_entry_is_skipped_and_located(tmp_path, name, entry, said):
    servers = {"a b": {"url": "first"}, name: entry, "last": {"url": "last"}}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    config = load_config({"mcp_files": [tmp_path / "mcp.json"]})
    assert [server.url for server in config.mcp_servers.values()] == ["first", "last"]
    assert re.search(f"mcp.json.*{said}", config.skipped_servers[name])


async def test_a_bad_entry_warns_a_run_that_uses_servers_and_stops_one_that_needs_it(tmp_path):
    pytest.importorskip("mcp")
    server = str(Path(__file__).parents[2] / "support/mcp_server.py")
    servers = {"draft": {"type": "http"}, "good": {"command": sys.executable, "args": [server]}}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    world = {"config": {"mcp_files": [tmp_path / "mcp.json"]}}
    source = '[stages.a]\nnudge.enabled = false\navailable_connectors = ["good"]'
    played = await play(source, ["Done."], world=world)
    assert played.result.output == "Done." and warned(played.result, "draft was skipped")
    for key in ('available_connectors = ["draft"]', 'available_tools = ["draft__fetch"]'):
        with pytest.raises(BlueprintError, match="needs either command or url"):
            await play(f"[stages.a]\n{key}", [], world=world)


def test_an_editors_variables_names_and_transports_are_understood(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    servers = {
        "Git": {"command": "${userHome}/git", "args": ["${workspaceFolder}${/}src", 80]},
        "Git (work)": {"url": "https://a.test/sse", "headers": {"x-a": "${input:api-key}"}},
        "1": {"url": "https://a.test/sse", "type": "http"},
    }
    (file := tmp_path / ".vscode" / "mcp.json").parent.mkdir()
    file.write_text(json.dumps({"servers": servers}))
    assert load_config({"mcp_files": [file]}).mcp_servers == {
        "Git": McpServer(command="/home/me/git", args=(f"{tmp_path}/src", "80")),
        "Git_work": McpServer(
            url="https://a.test/sse", headers={"x-a": "${INPUT_API_KEY}"}, sse=True
        ),
        "_1": McpServer(url="https://a.test/sse"),
    }
