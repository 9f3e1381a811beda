"""No mistake in a config makes Tickwork print a secret that the config holds."""

import json

import pytest

from tickwork import ConfigError
from tickwork.runtime.home import load_config
from tickwork.runtime.providers.gateway import Gateway

KEY = "gsk_4fJ8qLm2Zx9TbV7nWc1R"


def loaded(tmp_path, text):
    (tmp_path / "config.toml").write_text(text, encoding="utf-8")
    return load_config(tmp_path / "config.toml")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('base_url = "http://me:s3cret@localhost/v1', "in the value of base_url"),
        ("base_url = \u201chttp://me:s3cret@localhost/v1\u201d", "curly quotes"),
        ("headers.X-Team = s3cret", "in the value of headers.X-Team"),
        ('base_url: "http://me:s3cret@localhost/v1"', "not valid TOML"),
        (f"{KEY}==", "not valid TOML"),
        ('base_url = ["http://me:s3cret@localhost/v1"]', "found a list"),
        ('headers = "X-Team: s3cret"', "expected a table, found text"),
        ('api = "http://me:s3cret@localhost/v1"', "choose from: anthropic"),
        (f'api = "{KEY}"', "choose from: anthropic"),
        (f'api_key = "{KEY}"', "did you mean 'api_key_env'"),
        ('[mcp_servers.a]\ncommand = "a"\nargs = "--password s3cret"', "found text"),
        ('[providers]\ny = "http://me:s3cret@localhost/v1"', "found text"),
    ],
)
def test_an_error_says_where_the_mistake_is_without_its_value(tmp_path, line, said):
    with pytest.raises(ConfigError, match=r"config\.toml:\d") as caught:
        loaded(tmp_path, f"[providers.x]\n{line}\n")
    message = str(caught.value)
    assert said in message and "s3cret" not in message and KEY not in message


@pytest.mark.parametrize(
    "lines",
    [
        'base_url = "http://me:s3cret@localhost/v1?key=s3cret"',
        'base_url = "http://me:12/s3cret@localhost/v1"',
        'base_url = "htp://me:s3cret@localhost/v1"',
        f'base_url = "http://localhost/v1"\napi_key_env = "{KEY}"',
        f'base_url = "http://localhost/v1"\napi_key_file = "{KEY}"',
    ],
)
def test_the_report_on_a_provider_shows_no_secret(tmp_path, lines):
    report = json.dumps(Gateway(loaded(tmp_path, f"[providers.x]\n{lines}\n")).report())
    assert '"x"' in report and "s3cret" not in report and KEY not in report
