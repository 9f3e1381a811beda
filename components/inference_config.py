"""The component that says which models an agent calls, and how."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from tickwork.components.models import ModelInfo


class InferenceConfig(Struct, frozen=True):
    """How an agent calls its model. Each stage brings its own."""

    models: tuple[ModelInfo, ...]  # The first model is used, and the others take over if it fails.
    max_output_tokens: int | None = None
    parameters: Mapping[str, Any] = {}
    timeout: float | None = None  # The whole call, retries included, may take this many seconds.
