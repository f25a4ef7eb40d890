"""A scan as a store lists it, which decodes its row of the index only when that is needed."""

from functools import cached_property
from typing import Any

from ctprep.params import Params
from ctprep.store.files import Files
from ctprep.store.index_part import IndexPart
from ctprep.store.records import Entry
from ctprep.store.scan import Scan


class ListedScan(Scan):
    def __init__(
        self,
        files: Files,
        params: Params,
        part: IndexPart,
        position: int,
        names: tuple[str, str | None, str | None],
    ) -> None:
        self._files, self.params = files, params
        self._part, self._position = part, position
        self.id, self.label, self.split = names

    @cached_property
    def entry(self) -> Entry:  # type: ignore[override]
        return self._part.entry(self._position)

    def _field(self, name: str) -> Any:
        return self._part.cell(name, self._position)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker is sent this scan alone, without the rows of its neighbours."""
        state = {name: v for name, v in vars(self).items() if name not in ("_part", "_position")}
        return Scan, (self._files, self.params, self.entry), state
