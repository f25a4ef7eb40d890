"""Things joined pair by pair into groups."""

from collections import defaultdict
from collections.abc import Iterable


class Groups:
    def __init__(self) -> None:
        self._parent: dict[str, str] = {}

    def leader(self, name: str) -> str:
        while (parent := self._parent.get(name, name)) != name:
            self._parent[name] = self._parent.get(parent, parent)  # shortens the next search
            name = parent
        return name

    def join(self, first: str, second: str) -> None:
        self._parent[self.leader(second)] = self.leader(first)

    def of(self, names: Iterable[str]) -> list[list[str]]:
        """The groups of more than one, in the order of `names`."""
        groups = defaultdict(list)
        for name in names:
            groups[self.leader(name)].append(name)
        return [group for group in groups.values() if len(group) > 1]
