"""Keys, tokens and headers, and what happens when they expire."""

import subprocess
import sys

import pytest
import tomli_w

from support.model_server import Answer, call
from support.worlds import blueprint
from tickwork import World, tool
from tickwork.components.inference import ProviderError
from tickwork.runtime.errors import ConfigError
from tickwork.runtime.home import load_config
from tickwork.runtime.tools.shell.environment import for_commands


def sent(agent, header="authorization"):
    return [seen.headers.get(header) for seen in agent.server.seen]


def accepting(valid):
    return lambda seen: "ok" if seen.headers["authorization"][7:] in valid else Answer(status=401)


@pytest.mark.usefixtures("either_client")
async def test_headers_are_sent_with_their_variables_and_never_shown(lab, monkeypatch):
    monkeypatch.setenv("GATE", "a-gateway-secret\r\n")
    headers = {"X-Gate": "Key ${GATE}", "User-Agent": "ours", "Anthropic-Beta": "other"}
    refusal = Answer("a-gateway-secret is wrong", status=403)
    agent = lab.agent("anthropic", refusal, model="lab/claude-opus-5-6", headers=headers)
    with pytest.raises(ProviderError, match=r"\[key\] is wrong.*providers\.lab\.headers"):
        await agent.step()
    assert sent(agent, "x-gate") + sent(agent, "user-agent") == ["Key a-gateway-secret", "ours"]
    betas = "mid-conversation-tool-changes-2026-07-01,inline-tools-2026-09-15"
    assert sent(agent, "anthropic-beta") == [f"other,{betas}"]


def test_commands_do_not_see_the_variables_of_headers(monkeypatch):
    monkeypatch.setenv("GATE", "secret")
    assert "GATE" in for_commands(load_config({}))
    config = load_config({"providers": {"lab": {"headers": {"x-gate": "${GATE}"}}}})
    assert "GATE" not in for_commands(config)


async def test_anthropics_variables_for_gateways_are_read(lab, monkeypatch):
    server = lab.server("ok")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "token")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-A: 1:2\r\n\nX-B: old")
    gateway = lab.gateway(providers={"anthropic": {"headers": {"x-b": "new"}}})
    await lab.agent_of(gateway, gateway.default_model()).step()
    headers = [server.seen[0].headers.get(h) for h in ("authorization", "x-api-key", "x-a", "x-b")]
    assert headers == ["Bearer token", None, "1:2", "new"]


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ({"headers": {"x-a": "${UNSET}"}}, "needs the variable UNSET"),
        ({"headers": {"x-a": "one\r\nx-b: two"}}, "one line of ASCII"),
        ({"headers": {"x a": "1"}}, "a header's name"),
        ({"headers": {"Content-Length": "1"}}, "cannot be set"),
        ({"api_key_file": "/no/such/file"}, r"Cannot read providers\.lab\.api_key_file"),
        ({"api_key_file": "a", "api_key_env": "B"}, "keep only one"),
        ({"http_client": "curl"}, '"httpx"'),
        ({"tls_key_file": "a"}, "needs tls_cert_file"),
        ({"region": "us-east-1"}, "needs preset"),
        ({"preset": "bedrok"}, "did you mean 'bedrock'"),
    ],
)
async def test_a_wrong_setting_says_what_to_fix(lab, keys, advice):
    providers = {"lab": lab.server().provider(**keys)}
    with pytest.raises(ConfigError, match=advice):
        load_config({"providers": providers})
        await lab.gateway(providers=providers).describe("lab/m")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_replaced_key_file_is_read_again_within_the_call(lab, tmp_path, encoding):
    file, valid = tmp_path / "key", {"first"}
    file.write_text("first\r\n", encoding=encoding)
    agent = lab.agent("openai-chat", policy=accepting(valid), api_key_file=str(file))
    await agent.step()
    valid ^= {"first", "second"}
    file.write_text("second\n", encoding=encoding)
    await agent.step()
    assert sent(agent) == ["Bearer first", "Bearer first", "Bearer second"]


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_hosts_token_is_asked_for_with_each_call(lab, api, is_async):
    tokens = iter(["one", "expired", "two"])

    async def fetch():
        return next(tokens)

    provider = fetch if is_async else lambda: next(tokens)
    agent = lab.agent(api, policy=accepting({"one", "two"}), token_provider=provider)
    assert [(await agent.step()).text for _ in range(2)] == ["ok", "ok"]
    assert sent(agent) == ["Bearer one", "Bearer expired", "Bearer two"]


@pytest.mark.parametrize(
    ("outcome", "kind"),
    [(KeyError("vault"), "key"), (TimeoutError(), "outage"), (None, "key"), ("a\nb", "key")],
)
async def test_a_token_provider_that_fails_is_named(lab, outcome, kind):
    def provider():
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    agent = lab.agent("openai-chat", token_provider=provider)
    with pytest.raises(ProviderError, match="token_provider") as raised:
        await agent.step()
    assert (raised.value.kind, agent.server.seen) == (kind, [])


async def test_a_key_that_expires_pauses_the_run_until_it_is_replaced(lab, monkeypatch):
    valid, looked = {"first"}, []

    @tool
    def look() -> str:
        """Look."""
        looked.append(True)
        valid.symmetric_difference_update({"first", "second"})
        return "seen"

    def policy(seen):
        answer = accepting(valid)(seen)
        return call("look") if answer == "ok" and not seen.results else answer

    monkeypatch.setenv("LAB_KEY", "first")
    server = lab.server(policy=policy)
    config = {"providers": {"lab": server.provider(api_key_env="LAB_KEY")}}
    async with World(config | {"tool_permissions": {"look": "allow"}}, [look]) as world:
        work = blueprint('[stages.work]\navailable_tools = ["look"]')
        run = await world.spawn(work, "Look.", model="lab/m")
        result = await run.result()
        assert result.status == "paused" and "LAB_KEY" in result.reason
        monkeypatch.setenv("LAB_KEY", "second")
        result = await (await world.resume(run.id)).result()
    assert (result.status, result.output, looked) == ("complete", "ok", [True])
    assert [seen.headers["authorization"][7:] for seen in server.seen] == ["first"] * 2 + ["second"]


async def test_a_direct_call_imports_no_general_client_or_cloud_library(lab):
    code = """
import sys, tickwork
table = {"base_url": sys.argv[1], "context_window": 9000, "headers": {"x-a": "1"}}
tickwork.run_sync("chat", "Hi.", model="lab/m", config={"providers": {"lab": table}})
assert not {"httpx", "botocore", "azure", "google.auth", "urllib.request"} & set(sys.modules)
"""
    server = lab.server("hello")
    subprocess.run([sys.executable, "-c", code, f"{server.url}/v1"], check=True)
    assert len(server.seen) == 1


async def test_a_header_takes_a_default_and_hides_a_secret_within_it(lab, monkeypatch):
    monkeypatch.setenv("GATE", "a-gateway-secret")
    headers = {"Cookie": "id=${env:GATE};team=${TEAM:-none}"}
    agent = lab.agent("openai-chat", Answer("a-gateway-secret?", status=400), headers=headers)
    with pytest.raises(ProviderError, match=r"400: \[key\]\?"):
        await agent.step()
    assert sent(agent, "cookie") == ["id=a-gateway-secret;team=none"]


def test_commands_do_not_see_the_credentials_of_an_mcp_server(monkeypatch):
    for name in ("TRACKER", "CLIENT", "SITE"):
        monkeypatch.setenv(name, "value")
    oauth = {"issuer": "${SITE}", "client_id": "a", "client_secret": "${CLIENT}"}
    server = {"url": "${SITE}", "headers": {"x-a": "${env:TRACKER}"}, "oauth": oauth}
    seen = for_commands(load_config({"mcp_servers": {"s": server}}))
    assert seen.keys() & {"TRACKER", "CLIENT", "SITE"} == {"SITE"}


async def test_a_relative_key_file_is_found_beside_the_config(lab, tmp_path):
    server = lab.server("ok")
    (tmp_path / "key").write_text("beside")
    providers = {"lab": server.provider(api_key_file="key")}
    (tmp_path / "config.toml").write_text(tomli_w.dumps({"providers": providers}))
    async with World(tmp_path / "config.toml") as world:
        await (await world.spawn(blueprint("[stages.work]"), "Hi.", model="lab/m")).result()
    assert server.seen[0].headers["authorization"] == "Bearer beside"
