"""Proxies, certificates and redirects."""

import ssl

import pytest
import trustme

from support.model_server import Answer
from tickwork.components.inference import ProviderError


def agent_for(lab, server):
    return lab.agent_of(lab.gateway(providers={"lab": server.provider()}), "lab/m")


async def test_proxy_variables_are_honoured(lab, monkeypatch):
    target, proxy = lab.server("direct"), lab.server("by proxy")
    monkeypatch.setenv("HTTP_PROXY", proxy.url.replace("//", "//user:word@"))
    assert (await agent_for(lab, target).step()).text == "by proxy"
    assert proxy.seen[0].headers["proxy-authorization"].startswith("Basic ")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert (await agent_for(lab, target).step()).text == "direct"


async def test_a_private_authority_is_trusted_only_when_named(lab, monkeypatch, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    server = lab.server("secure", tls=tls)
    stranger = agent_for(lab, server)
    with pytest.raises(ProviderError, match="SSL_CERT_FILE"):
        await stranger.step()
    assert not stranger.retries
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    assert (await agent_for(lab, server).step()).text == "secure"


async def test_a_redirect_is_not_followed_with_the_key(lab):
    elsewhere = lab.server()
    moved = Answer(status=307, headers={"location": f"{elsewhere.url}/v1/chat/completions"})
    with pytest.raises(ProviderError, match="HTTP 307"):
        await agent_for(lab, lab.server(moved)).step()
    assert elsewhere.connections == 0


async def test_a_kept_connection_that_was_closed_costs_no_retry(lab):
    agent = agent_for(lab, lab.server("one", Answer(fault="hangup"), "two"))
    assert [(await agent.step()).text for _ in range(2)] == ["one", "two"]
    assert not agent.retries
