import asyncio
import socket
import stat
import webbrowser

import httpx
import pytest
import tomli_w
from click.testing import CliRunner

from support.mcp_services import Protected, served, service
from support.worlds import StrictModel, blueprint, world_for
from tickwork.runtime import home
from tickwork.runtime.cli.commands.login import login as command
from tickwork.runtime.errors import ConfigError, UsageError
from tickwork.testing import call

AGENT = '[stages.s]\navailable_connectors = ["s"]\n'


@pytest.fixture
def server(monkeypatch):
    """A protected server. In place of a browser, a client follows the redirects."""
    protected = Protected(service().streamable_http_app())
    visit = lambda url: httpx.get(url, follow_redirects=True, trust_env=False)  # noqa: E731
    monkeypatch.setattr(webbrowser, "open", visit)
    with served(protected) as protected.origin:
        protected.config = {"mcp_servers": {"s": {"url": f"{protected.origin}/mcp"}}}
        yield protected


async def login(server, *args):
    home.home().mkdir(parents=True, exist_ok=True)
    home.config_path().write_text(tomli_w.dumps(server.config))
    invoke = CliRunner().invoke
    return (await asyncio.to_thread(invoke, command, args, catch_exceptions=False)).output


def world(server, **options):
    def answer(request):
        last = request.messages[-1]
        return last.text if last.kind == "result" else call("s__words")

    return world_for(StrictModel(answer), server.config, **options)


async def use(world):
    return await (await world.spawn(blueprint(AGENT), "Go.", allow=["*"])).result()


async def test_a_sign_in_is_stored_privately_refreshed_and_forgotten(server, work):
    async with world(server, store=work / "runs.db") as opened:
        with pytest.raises(ConfigError, match=r"HTTP 401.*tickwork login s$"):
            await use(opened)
        assert not server.clients and not (home.home() / "oauth").exists()
        assert "signed in. The server offers 4 tools." in await login(server, "s")
        assert (await use(opened)).output == "one\ntwo"
        server.access.clear()
        assert (await use(opened)).output == "one\ntwo"
        assert server.grants == ["authorization_code", "refresh_token"]
        assert "revoked" in await login(server, "s", "--forget")
        assert not server.refresh
        assert "tickwork login s" in (await use(opened)).warnings[0]
        await login(server, "s")
        assert (await use(opened)).output == "one\ntwo"
    folder = home.home() / "oauth"
    assert [stat.S_IMODE(p.stat().st_mode) for p in (folder, *folder.iterdir())] == [0o700, 0o600]
    journal = b"".join(path.read_bytes() for path in work.glob("runs.db*") if path.is_file())
    assert b"s__words" in journal
    assert [token for token in server.issued if token.encode() in journal] == []


async def test_a_client_that_was_registered_by_hand(server, work, monkeypatch):
    server.registers = False
    with pytest.raises(ConfigError, match=r"oauth\.client_id"):
        await login(server, "s")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        back = f"http://127.0.0.1:{spare.getsockname()[1]}/back"
    monkeypatch.setenv("CLIENT", "mine")
    oauth = {
        "issuer": server.origin,
        "client_id": "${CLIENT}",
        "scopes": ["read"],
        "redirect_uri": back,
    }
    declared, server.config = server.config, {}
    declared["mcp_servers"]["s"]["oauth"] = oauth
    (work / "agent.toml").write_text(f'[agent]\nname = "a"\n{AGENT}{tomli_w.dumps(declared)}')
    with pytest.raises(UsageError, match="--blueprint"):
        await login(server, "s")
    assert "signed in" in await login(server, "s", "--blueprint", str(work))
    assert server.clients == [("mine", "read")]


async def test_a_sign_in_that_the_user_refuses_says_so(server):
    server.consents = False
    with pytest.raises(ConfigError, match=r"cannot sign in to MCP server s: .*denied"):
        await login(server, "s")


async def test_a_header_that_is_refused_says_so(server, monkeypatch):
    monkeypatch.setenv("TOKEN", "made-up-secret")
    server.config["mcp_servers"]["s"]["headers"] = {"Authorization": "Bearer ${TOKEN}"}
    async with world(server) as opened:
        with pytest.raises(ConfigError, match=r"refused the credentials \(HTTP 401\)"):
            await use(opened)
        server.access.add("made-up-secret")
        assert (await use(opened)).output == "one\ntwo"
        server.access.clear()
        assert "HTTP 401" in (await use(opened)).warnings[0]


async def test_a_sign_in_at_what_is_not_an_address_says_so(server):
    server.config["mcp_servers"]["s"]["url"] = "tracker"
    with pytest.raises(ConfigError, match=r"mcp_servers\.s: .*http or https"):
        await login(server, "s")
