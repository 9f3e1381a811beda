"""One private esper world. esper keeps its world in module globals, so each gets its own module."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec, module_from_spec
from operator import itemgetter
from typing import Any, TypeVar

T = TypeVar("T")


class Entities:
    """The few operations of esper that the tick loop uses."""

    def __init__(self) -> None:
        spec = find_spec("esper")
        assert spec and spec.loader
        esper = self._esper = module_from_spec(spec)
        spec.loader.exec_module(esper)
        self.create: Callable[..., int] = esper.create_entity
        self.add: Callable[[int, object], None] = esper.add_component
        self.discard: Callable[[int, type], object] = esper.try_remove_component
        self.get: Callable[[int, type], Any] = esper.component_for_entity

    def delete(self, entity: int) -> None:
        self._esper.delete_entity(entity, immediate=True)

    def having(self, kind: type[T]) -> Sequence[tuple[int, T]]:
        """Return the entities with this component, oldest first, in a list that does not change."""
        found: Sequence[tuple[int, T]] = self._esper.get_component(kind)
        return sorted(found, key=itemgetter(0)) if len(found) > 1 else found
