"""`tickwork login`: signing in to a remote MCP server."""

import click

from tickwork.blueprints.blueprint import Blueprint
from tickwork.blueprints.policy import McpServer
from tickwork.blueprints.source import unknown
from tickwork.runtime import home
from tickwork.runtime.cli.formatting import many
from tickwork.runtime.cli.terminal import note
from tickwork.runtime.cli.worlds import execute
from tickwork.runtime.errors import ConfigError, UsageError, needing_extra
from tickwork.runtime.tools.mcp.servers import McpConnections
from tickwork.runtime.tools.mcp.settings import Settings


@click.command()
@click.argument("name")
@click.option("--blueprint", metavar="BLUEPRINT", help="The blueprint that declares the server.")
@click.option("--forget", is_flag=True, help="Sign out: revoke the tokens and delete them.")
def login(name: str, blueprint: str | None, forget: bool) -> None:
    """Sign in to the remote MCP server NAME in a browser. Later runs use the stored tokens."""
    servers = home.user_config().mcp_servers
    if blueprint:
        servers = servers | Blueprint.load(blueprint, [home.blueprint_folder()]).mcp_servers
    if name not in servers:
        hint = "" if blueprint else "\nIf a blueprint declares it, add --blueprint."
        raise UsageError(unknown("MCP server", name, servers) + hint)
    if not servers[name].url:
        raise UsageError(f"MCP server {name} is a command. Give it its credentials in env.")
    execute(_sign_in_or_out(name, servers[name], sign_out=forget))


async def _sign_in_or_out(name: str, server: McpServer, *, sign_out: bool) -> None:
    with needing_extra("mcp", "tickwork login"):
        from mcp.client.oauth import OAuthError, authorize_in_browser

        from tickwork.runtime.tools.mcp import auth

    settings = Settings(name, server)
    connections = McpConnections()
    user_auth = auth.user_auth(settings, authorize_in_browser)
    try:
        if sign_out:
            revoked = await user_auth.delete_tokens()
            note(f"{name}: signed out{', and the tokens are revoked' if revoked else ''}.")
            return
        if auth.has_own_credentials(server):
            raise UsageError(
                f"MCP server {name} has an Authorization header. Remove it to sign in."
            )
        await user_auth.authorize()
        count = len((await connections.listing(name, server)).tools)
        note(f"{name}: signed in. The server offers {many(count, 'tool')}.")
    except OAuthError as error:
        reason = settings.redact(auth.advice(error, settings))
        raise ConfigError(f"cannot sign in to MCP server {name}: {reason}") from None
    finally:
        await connections.aclose()
