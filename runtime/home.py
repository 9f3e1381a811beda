"""The user's own folder: the configuration, installed blueprints and the store."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tickwork.blueprints.errors import BlueprintError
from tickwork.runtime.errors import ConfigError

if TYPE_CHECKING:  # Finding the store must not import pydantic.
    from tickwork.runtime.config import Config, ProviderConfig


def home() -> Path:
    """Return `$TICKWORK_HOME`, or else the platform's folder for application data.

    The folder may not exist yet.
    """
    chosen = os.environ.get("TICKWORK_HOME")
    if chosen:
        return Path(chosen).expanduser()
    from platformdirs import user_data_path

    return user_data_path("tickwork", appauthor=False)


def config_path() -> Path:
    return home() / "config.toml"


def store_path() -> Path:
    return home() / "runs.db"


def store_location(config: "Config") -> str | Path:
    """Return the cluster's store if there is one, or else the user's file.

    A URL may hold a password, so show `store_name` instead.
    """
    return config.cluster.store if config.cluster else store_path()


def store_name(config: "Config") -> str:
    return "the PostgreSQL store in cluster.store" if config.cluster else str(store_path())


def trials_folder() -> Path:
    return home() / "trials"


def blueprint_folder() -> Path:
    return home() / "blueprints"


def load_config(config: "str | os.PathLike[str] | Mapping[str, Any] | Config | None") -> "Config":
    """Return a configuration from a file or a dict. None gives the defaults, and reads nothing."""
    from tickwork.blueprints.mcp_file import read_mcp_file
    from tickwork.blueprints.source import Source
    from tickwork.blueprints.validation import validate
    from tickwork.runtime.config import Config

    if config is None or isinstance(config, Config):
        return config or Config()
    try:
        if isinstance(config, Mapping):
            source = Source(file="config")
            data = dict(config)
        else:
            source = Source.read(Path(config).expanduser())
            data = source.parse()
        files = data.pop("mcp_files", [])
        if not (isinstance(files, list | tuple) and all(isinstance(f, str | Path) for f in files)):
            raise BlueprintError([source.problem(("mcp_files",), "must be a list of file names")])
        loaded = validate(Config, data, source)
        if source.folder:
            providers = {
                name: _rooted(one, source.folder) for name, one in loaded.providers.items()
            }
            loaded = loaded.model_copy(update={"providers": providers})
        for file in files:
            path = (source.folder or Path()) / Path(file).expanduser()
            servers, faults = read_mcp_file(path, skip=loaded.mcp_servers)
            loaded = loaded.with_mcp_file(servers, faults)
        return loaded
    except BlueprintError as error:
        raise ConfigError(str(error)) from None


def _rooted(table: "ProviderConfig", folder: Path) -> "ProviderConfig":
    """Make the table's paths start from the config's folder, wherever a command is run."""
    files = {key: value for key, value in table if key.endswith("_file") and value}
    return table.model_copy(
        update={key: str(folder / os.path.expanduser(file)) for key, file in files.items()}
    )


def user_config() -> "Config":
    """Return the user's `config.toml`, or the defaults if there is none."""
    path = config_path()
    return load_config(path if path.exists() else None)
