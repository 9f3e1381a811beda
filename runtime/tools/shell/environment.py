"""The environment variables that commands and models may see."""

import os
import re

from tickwork.blueprints.variables import SECRET_NAME, variables_in
from tickwork.runtime.config import Config

_SECRET_VALUE = re.compile(r"://[^/\s:@]*:[^/\s@]+@|PRIVATE KEY-----")
_GIT_SETTING = re.compile(r"GIT_CONFIG_(COUNT|KEY_\d+|VALUE_\d+)")
_ASKS_FOR_PASSWORD = ("GIT_ASKPASS", "SSH_ASKPASS", "SUDO_ASKPASS")
_FORCES_COLOUR = ("FORCE_COLOR", "CLICOLOR_FORCE")
_NO_PERSON = {
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR"), "true"),
    **dict.fromkeys(("PAGER", "GIT_PAGER", "MANPAGER"), "cat"),
    "GIT_TERMINAL_PROMPT": "0",
    "GCM_INTERACTIVE": "never",
    "SSH_ASKPASS_REQUIRE": "never",
    "DEBIAN_FRONTEND": "noninteractive",
    "TERM": "dumb",
    "NO_COLOR": "1",
    "PYTHONUNBUFFERED": "1",  # A command that is killed has then printed all that it had.
}


def for_commands(config: Config) -> dict[str, str]:
    """Return a command's variables, which tell it that no person is there to answer."""
    dropped = (*_ASKS_FOR_PASSWORD, *_FORCES_COLOUR)
    kept = {name: value for name, value in without_secrets(config).items() if name not in dropped}
    return kept | _NO_PERSON


def without_secrets(config: Config) -> dict[str, str]:
    """Return this process's variables, less the configured keys and any likely credential."""
    named = {provider.api_key_env for provider in config.providers.values()}
    for provider in config.providers.values():
        named |= variables_in(provider.headers.values())
    for server in config.mcp_servers.values():
        client_secret = server.oauth and server.oauth.client_secret
        named |= variables_in([*server.headers.values(), client_secret or ""])
    named.add(config.web.search_api_key_env)
    if config.webhook:
        named.add(config.webhook.secret_env)
    if config.cluster and config.cluster.api_key_env:
        named.add(config.cluster.api_key_env)
    return {
        name: value
        for name, value in os.environ.items()
        if name not in named
        and not SECRET_NAME.search(name)
        and not _SECRET_VALUE.search(value)
        # One of git's settings may hold a token, and git needs all of them or none.
        and not _GIT_SETTING.fullmatch(name)
    }
