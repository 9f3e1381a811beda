"""The component that says which models an agent calls, and how."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from tickwork.components.models import ModelInfo

# These parameters shape a reply. They are written in lower case, and without underscores.
_SHAPING = {"effort", "thinking", "thinkingconfig", "reasoning", "reasoningeffort", "verbosity"}
_SHAPING |= {"temperature", "topp", "topk", "stop", "stopsequences"}
_SHAPING |= {"toolchoice", "paralleltoolcalls", "cachediagnostics"}
_SHAPING |= {"responseformat", "text", "outputconfig", "generationconfig", "grammar"}
_SHAPING |= {"responsemimetype", "responseschema", "responsejsonschema"}


class InferenceConfig(Struct, frozen=True):
    """How an agent calls its model. Each stage brings its own."""

    models: tuple[ModelInfo, ...]  # The first model is used, and the others take over if it fails.
    max_output_tokens: int | None = None
    parameters: Mapping[str, Any] = {}
    timeout: float | None = None  # The whole call, retries included, may take this many seconds.

    def parameters_aside(self) -> dict[str, Any]:
        """Return the parameters for a call beside the agent's own turns, such as a summary.

        Any parameter may say where the user's data is allowed to go, so only those that are known
        to shape the agent's replies are left out.
        """
        given = self.parameters.items()
        return {key: value for key, value in given if key.lower().replace("_", "") not in _SHAPING}
