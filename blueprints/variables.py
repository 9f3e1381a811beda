"""Expanding `${NAME}` in a setting, and recognising the names of secrets."""

import re
from collections.abc import Iterable, Mapping

_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")
SECRET_NAME = re.compile(
    r"SECRET|PASSW(OR)?D|PASSPHRASE|CREDENTIAL|CONNECTION_?STRING|WEBHOOK|_PWD$"
    r"|(KEY|TOKEN|COOKIE)S?(_|\d*$)|(^|_)(O?AUTH|AUTHORIZATION|PASS|PAT|JWT|DSN|CREDS|HEADERS)(_|$)",
    re.IGNORECASE,
)
# Hiding a shorter value than this would spoil ordinary words in a message.
SHORTEST_SECRET = 8
_SECRET_TEXT = re.compile(
    r"://|\S@|\w=|\b(?:Bearer|Basic) |\bsk-|(?=[A-Za-z]{0,15}\d)[A-Za-z\d]{16}|[A-Za-z]{24}"
    r"|[\da-f]{8}-[\da-f]{4}-"
)


def may_be_secret(text: str) -> bool:
    """Whether a text looks like a key, or like a URL or a setting that could hold a password."""
    return _SECRET_TEXT.search(text) is not None


def is_variable_name(text: str) -> bool:
    """Whether a text can be shown as a variable's name, and is not the key itself."""
    return text.isidentifier() and not may_be_secret(text)


def variables_in(texts: Iterable[str]) -> set[str]:
    return {found[1] for text in texts for found in _VARIABLE.finditer(text)}


def expand(text: str, values: Mapping[str, str], *, code: bool = False) -> str:
    """Fill in `${NAME}`, `${env:NAME}` and `${NAME:-default}`. An unset name is a `KeyError`.

    A text that may be `code` keeps an unset `${name}` that is not in capitals, as in JavaScript.
    """

    def value_of(found: re.Match[str]) -> str:
        name = found[1]
        default = found[2]
        if default is not None:
            return values.get(name, "").strip() or default
        if code and name not in values and not name.isupper() and "env:" not in found[0]:
            return found[0]
        return values[name].strip()

    return _VARIABLE.sub(value_of, text)
