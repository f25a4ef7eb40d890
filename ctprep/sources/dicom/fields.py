"""The values in a header that pydicom has parsed."""

import unicodedata
from contextlib import suppress
from functools import lru_cache
from typing import Any

import pydicom
from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.multival import MultiValue
from pydicom.tag import Tag

from ctprep.sources.dicom.values import Values, joined

_tag = lru_cache(maxsize=None)(Tag)


class Fields(Values):
    """Values from the first of some datasets that has them. The last is the whole file's."""

    def __init__(self, *datasets: pydicom.Dataset) -> None:
        self.datasets = datasets

    def has_items(self, keyword: str) -> bool:
        return bool(self.datasets[-1].get(keyword))

    def all(self, keyword: str) -> tuple[Any, ...]:
        for dataset in self.datasets:
            element = dataset.get_item(_tag(keyword), keep_deferred=True)
            if isinstance(element, RawDataElement):
                values = _converted(RawDataElement(*element[:4], 0, *element[5:]))
            else:
                values = _as_tuple(element and element.value)
            if values:
                return values
        return ()

    def patient_id(self) -> str:
        """The same text in whichever character set it was written."""
        text = self.text("PatientID")  # as Latin-1
        if text.isascii() and text.isprintable():
            return text
        if self.text("SpecificCharacterSet") in ("", "ISO_IR 6", "ISO_IR 100"):
            with suppress(UnicodeError):  # scripts write UTF-8 without saying so
                text = text.encode("latin-1").decode("utf-8")
        else:
            text = joined(_as_tuple(self.datasets[-1].PatientID))
        return unicodedata.normalize("NFC", text)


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
