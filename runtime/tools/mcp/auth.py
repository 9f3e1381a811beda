"""Signing in to a remote MCP server with OAuth. The SDK gets, stores and refreshes the tokens."""

import shlex
from pathlib import Path

from mcp.client.oauth import (
    AuthorizationHandler,
    AuthorizationRequiredError,
    FileOAuthStore,
    OAuthApp,
    OAuthError,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    UserAuth,
)

from tickwork.blueprints.policy import McpServer, OAuth
from tickwork.runtime.errors import ConfigError
from tickwork.runtime.home import home
from tickwork.runtime.tools.mcp.settings import Settings


def token_folder() -> Path:
    return home() / "oauth"


def user_auth(settings: Settings, handler: AuthorizationHandler | None = None) -> UserAuth:
    """Set up OAuth for a server. With no handler it starts no sign-in, so it opens no browser."""
    url = settings.server.url or ""
    oauth = settings.server.oauth or OAuth()
    try:
        client = None
        if oauth.client_id and oauth.issuer:
            client = RegisteredClient(
                issuer=oauth.issuer, client_id=oauth.client_id, client_secret=oauth.client_secret
            )
        chosen = ServerSettings(
            client=client,
            issuer=oauth.issuer,
            scopes=oauth.scopes,
            redirect_uri=oauth.redirect_uri,
            allow_fixed_redirect_uri=bool(oauth.redirect_uri),
        )
        store = FileOAuthStore(token_folder(), encryption_key=None)
        app = OAuthApp(
            "Tickwork", store=store, authorization_handler=handler, server_settings={url: chosen}
        )
        return app.auth(url, user_id="local")
    except (ValueError, OAuthError) as error:
        raise ConfigError(settings.redact(f"mcp_servers.{settings.name}: {error}")) from None


def has_own_credentials(server: McpServer) -> bool:
    return "authorization" in map(str.lower, server.headers)


async def stored_auth(settings: Settings) -> UserAuth | None:
    """Return the sign-in to use for a server, if the user has made one."""
    if has_own_credentials(settings.server) or not token_folder().exists():
        return None
    auth = user_auth(settings)
    return auth if await auth.get_tokens() else None


def advice(error: OAuthError, settings: Settings) -> str:
    """Say why authorisation failed, and what the user can do about it."""
    table = f"[mcp_servers.{settings.name}]"
    login = f"tickwork login {shlex.quote(settings.name)}"
    if isinstance(error, PreRegistrationRequiredError):
        return (
            f"{error.issuer} does not register clients by itself. Register one there, and set "
            f"oauth.issuer, oauth.client_id and oauth.redirect_uri under {table}."
        )
    if not isinstance(error, AuthorizationRequiredError):
        return ": ".join(filter(None, [str(error), error.description]))
    if error.reason == "insufficient_scope":
        wanted = " ".join(error.challenge.scopes) if error.challenge else ""
        return (
            f"it needs more scopes (HTTP 403): {wanted or 'it does not say which'}. Add them to "
            f"oauth.scopes under {table}, and run: {login}"
        )
    if has_own_credentials(settings.server):
        return f"it refused the credentials (HTTP 401). Check the headers under {table}."
    return f"it needs a sign-in (HTTP 401). Set headers under {table}, or run: {login}"
