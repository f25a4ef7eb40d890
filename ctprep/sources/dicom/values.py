"""The values in a header, by keyword, however it was parsed."""

import math
from abc import ABC, abstractmethod
from typing import Any


class Values(ABC):
    @abstractmethod
    def all(self, keyword: str) -> tuple[Any, ...]:
        """Empty, where the element is absent or blank."""

    def patient_id(self) -> str:
        return self.text("PatientID")

    def has_items(self, keyword: str) -> bool:
        """Whether the file has this sequence, with something in it."""
        return bool(self.all(keyword))

    def text(self, keyword: str) -> str:
        return joined(self.all(keyword))

    def numbers(self, keyword: str, count: int) -> tuple[float, ...] | None:
        values = self._floats(keyword)
        return values if len(values) == count else None

    def number(self, keyword: str) -> float | None:
        """Some writers repeat a value, as in `-1024\\-1024`."""
        values = self._floats(keyword)
        return values[0] if len(set(values)) == 1 else None

    def whole(self, keyword: str) -> int:
        return int(self.number(keyword) or 0)

    def _floats(self, keyword: str) -> tuple[float, ...]:
        """Empty, unless every value is a number. Some locales write a decimal comma."""
        try:
            values = [
                float(value.replace(",", ".") if isinstance(value, str) else value)
                for value in self.all(keyword)
            ]
        except (TypeError, ValueError):
            return ()
        return tuple(values) if all(map(math.isfinite, values)) else ()


def joined(values: tuple[Any, ...]) -> str:
    return "\\".join([str(value).strip(" \0") for value in values])
