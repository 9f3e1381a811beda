"""The user's configuration is read as strictly as a blueprint."""

import pytest

from tickwork.runtime.config import Config
from tickwork.runtime.errors import ConfigError
from tickwork.runtime.home import blueprint_folder, home, load_config, store_path, user_config

LAB = '[providers.lab]\napi = "OpenAI-Chat"\nbase_url = "http://localhost:8080/v1"\n'


def test_everything_lives_in_the_chosen_home(tmp_path, monkeypatch):
    monkeypatch.setenv("TICKWORK_HOME", str(tmp_path))
    assert home() == store_path().parent == blueprint_folder().parent == tmp_path


def test_no_config_is_needed():
    assert user_config() == Config()


def test_the_users_file_is_read_only_when_asked_for():
    (home() / "config.toml").write_bytes(LAB.replace("\n", "\r\n").encode("utf-16"))
    assert user_config().providers["lab"].api == "openai-chat"
    assert load_config(None) == Config()


def test_mistakes_in_the_file_have_their_lines_and_nearest_names():
    (home() / "config.toml").write_text(LAB.replace("Chat", "Cht").replace("base_url", "baseurl"))
    with pytest.raises(ConfigError) as caught:
        user_config()
    api, url = str(caught.value).splitlines()
    assert api.startswith(f"{home() / 'config.toml'}:2: providers.lab.api: ")
    assert "'openai-chat'?" in api
    assert "config.toml:3: " in url and "'base_url'?" in url


def test_a_dict_is_as_strict():
    with pytest.raises(ConfigError, match="did you mean 'default_model'"):
        load_config({"defualt_model": "a/b"})


def test_a_file_that_is_named_must_exist(tmp_path):
    with pytest.raises(ConfigError, match=r"absent\.toml: cannot be read"):
        load_config(tmp_path / "absent.toml")


def test_denying_bash_denies_the_shell():
    assert load_config({"tool_permissions": {"bash": "deny"}}).tool_permissions == {"shell": "deny"}
