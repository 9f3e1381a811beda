"""An MCP server's settings, with `~` and `${NAME}` filled in so that no file need hold a secret."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from tickwork.blueprints.policy import McpServer
from tickwork.blueprints.variables import SECRET_NAME, SHORTEST_SECRET, expand, variables_in
from tickwork.runtime.errors import ConfigError

_SHELLS = ("sh", "bash", "zsh", "dash", "ksh")


class Settings:
    """A server's settings as they are used, and the secrets among them."""

    def __init__(self, name: str, server: McpServer) -> None:
        self.name = name
        # This maps each secret to what a message shows in its place.
        self._hidden: dict[str, str] = {}
        self._variables = dict(os.environ)
        env = {key: self._fill(value) for key, value in server.env.items()}
        self._variables |= env
        script = _script_in(server)
        oauth = server.oauth
        if oauth:
            texts = {key: self._fill(value) for key, value in oauth if isinstance(value, str)}
            oauth = oauth.model_copy(update=texts)
        filled = {
            "command": server.command and self._path(server.command),
            "args": tuple(
                arg if index == script else self._path(arg, code=True)
                for index, arg in enumerate(server.args)
            ),
            "env": env,
            "cwd": server.cwd and self._path(server.cwd),
            "url": server.url and self._fill(server.url),
            "headers": {key: self._fill(value).strip() for key, value in server.headers.items()},
            "oauth": oauth,
        }
        self.server = server.model_copy(update=filled)
        self._hidden = dict.fromkeys(_secrets_in(self.server), "[secret]") | self._hidden
        for header, value in self.server.headers.items():
            if not (value.isascii() and value.isprintable()):
                raise ConfigError(f"MCP server {name!r}: {header} must be one line of ASCII.")

    def redact(self, text: str) -> str:
        """Return a message without secrets. The name of a variable takes the place of its value."""
        for secret in sorted(self._hidden, key=len, reverse=True):
            if len(secret) >= SHORTEST_SECRET:
                text = text.replace(secret, self._hidden[secret])
        return text

    def _path(self, text: str, *, code: bool = False) -> str:
        text = os.path.expanduser(text) if re.match(r"~($|[/\\])", text) else text
        return self._fill(text, code=code)

    def _fill(self, text: str, *, code: bool = False) -> str:
        for name in variables_in([text]):
            self._hidden[self._variables.get(name, "").strip()] = f"${{{name}}}"
        try:
            return expand(text, self._variables, code=code)
        except KeyError as unset:
            raise ConfigError(
                f"MCP server {self.name!r} needs the variable {unset.args[0]}, which is not set."
            ) from None


def _script_in(server: McpServer) -> int | None:
    """Return the index of a shell's script, in which a value that was filled in would be run."""
    shell = Path(server.command or "").name in _SHELLS
    for index, arg in enumerate(server.args):
        if shell and re.fullmatch(r"-[a-z]*c", arg):
            return index + 1
        shell = shell or Path(arg).name in _SHELLS  # A shell may follow `env` or `docker run`.
    return None


def _secrets_in(server: McpServer) -> list[str]:
    """Return the values whose names mark them as secret, even if no variable supplied them."""
    pairs = [*server.env.items(), *server.headers.items(), *(server.oauth or ())]
    pairs += zip(server.args, server.args[1:], strict=False)
    for text in (server.url or "", *server.args):
        pairs += re.findall(r"(?<![\w-])([\w-]+)=([^&]+)", text)
        pairs += [("password", word) for word in re.findall(r"://[^/:@]*:([^/@]+)@", text)]
    values = [
        value.split()[-1]  # This leaves out a scheme such as "Bearer".
        for name, value in pairs
        if isinstance(value, str) and value.strip() and _is_secret(name)
    ]
    return [*values, *map(unquote, values)]


def _is_secret(name: str) -> bool:
    return bool(re.fullmatch(r"[\w-]+", name) and SECRET_NAME.search(name.replace("-", "_")))
