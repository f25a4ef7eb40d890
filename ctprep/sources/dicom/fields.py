"""The values in a parsed header, by keyword."""

import math
import unicodedata
from contextlib import suppress
from functools import lru_cache
from typing import Any

import pydicom
from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.multival import MultiValue
from pydicom.tag import Tag

tag_of = lru_cache(maxsize=None)(Tag)


class Fields:
    """Values from the first of some datasets that has them. The last is the whole file's."""

    def __init__(self, *datasets: pydicom.Dataset) -> None:
        self.datasets = datasets
        self.asked: set[int] = set()  # the tags on which anything read from here may depend
        self._known: dict[str, tuple[Any, ...]] = {}

    def has(self, keyword: str) -> bool:
        """Whether the file has this element, even an empty one."""
        self.asked.add(int(tag_of(keyword)))
        return tag_of(keyword) in self.datasets[-1].keys()  # noqa: SIM118 (it is quicker)

    def all(self, keyword: str) -> tuple[Any, ...]:
        if keyword not in self._known:
            self.asked.add(int(tag_of(keyword)))
            self._known[keyword] = self._look_up(keyword)
        return self._known[keyword]

    def _look_up(self, keyword: str) -> tuple[Any, ...]:
        for dataset in self.datasets:
            element = dataset.get_item(tag_of(keyword), keep_deferred=True)
            if isinstance(element, RawDataElement):
                values = _converted(RawDataElement(*element[:4], 0, *element[5:]))
            else:
                values = _as_tuple(element and element.value)
            if values:
                return values
        return ()

    def text(self, keyword: str) -> str:
        return _joined(self.all(keyword))

    def patient_id(self) -> str:
        """The same text in whichever character set it was written."""
        text = self.text("PatientID")  # as Latin-1
        if text.isascii() and text.isprintable():
            return text
        if self.text("SpecificCharacterSet") in ("", "ISO_IR 6", "ISO_IR 100"):
            with suppress(UnicodeError):  # scripts write UTF-8 without saying so
                text = text.encode("latin-1").decode("utf-8")
        else:
            text = _joined(_as_tuple(self.datasets[-1].PatientID))
        return unicodedata.normalize("NFC", text)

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


@lru_cache(maxsize=1024)
def _converted(raw: RawDataElement) -> tuple[Any, ...]:
    """Converting costs more than parsing, and most elements are the same in every slice."""
    element = convert_raw_data_element(raw)
    if element.VR == "US or SS" and element.value:  # only its bits matter here
        return (int.from_bytes(element.value[:2], "little"),)
    return _as_tuple(element.value)


def _as_tuple(value: Any) -> tuple[Any, ...]:
    if isinstance(value, MultiValue | list):
        return tuple(value)
    return () if value is None or value == "" else (value,)


def _joined(values: tuple[Any, ...]) -> str:
    return "\\".join([str(value).strip(" \0") for value in values])
