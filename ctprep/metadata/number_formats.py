"""A spreadsheet's number as its cell shows it. openpyxl gives the format but does not apply it."""

import re
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import lru_cache
from typing import NamedTuple

# Colours, padding and currencies, which are no part of the value.
_DECORATION = re.compile(r"\[[^\]]*\]|[_*].|[$£€¥]")
_TOKEN = re.compile(r'"[^"]*"|\\.|' + _DECORATION.pattern + "|.")
_THOUSANDS = re.compile(r",(?=[#0])")  # left out, since 1,234 could be read as a fraction
_EXACT = Context(prec=1000, rounding=ROUND_HALF_UP)


class _Format(NamedTuple):
    texts: list[str]  # what stands before each digit of the whole part
    whole: str  # a `0` for each digit that is always shown, and a `#` for the others
    decimals: str  # the same, after the point
    suffix: str
    scale: int


def shown_number(value: float, number_format: str) -> str:
    """1.1 as `1.10`, 7 as `007` or `P007`, 0.25 as `25%`. Other formats give the plain number."""
    number = Decimal(value if isinstance(value, int) else f"{value:.15g}")  # Excel's precision
    form = _parse(number_format)
    if form is None or not number.is_finite():
        return f"{number:f}"
    rounded = _EXACT.quantize(abs(number) * form.scale, Decimal(10) ** -len(form.decimals))
    whole, _, decimals = f"{rounded:f}".partition(".")
    digits = whole.zfill(len(form.whole.lstrip("#"))).rjust(len(form.whole))
    first = len(digits) - len(form.whole) + 1  # the first place takes any extra digits
    places = [digits[:first], *digits[first:]]
    shown = "".join(text + place.strip() for text, place in zip(form.texts, places, strict=True))
    decimals = decimals.rstrip("0").ljust(len(form.decimals.rstrip("#")), "0")
    sign = "-" if number < 0 and rounded else ""
    return f"{sign}{shown}{'.' if decimals else ''}{decimals}{form.suffix}"


@lru_cache(maxsize=256)
def _parse(number_format: str) -> _Format | None:
    """The format for positive numbers, or None unless it is only digits and fixed text."""
    texts, whole, decimals, text, scale, after_point = [], "", "", "", 1, False
    for token in _TOKEN.findall(_THOUSANDS.sub("", number_format)):
        if token == ";":
            break
        if token in "0#" and after_point:
            decimals += token
        elif token in "0#":
            texts.append(text)
            whole, text = whole + token, ""
        elif token == ".":
            after_point = True
        elif token == "%":
            text, scale = text + token, 100
        elif token[0] in '"\\' or token in " -+()":
            text += token.strip('"').removeprefix("\\")
        elif not _DECORATION.fullmatch(token):
            return None
    return _Format(texts, whole, decimals, text, scale) if whole else None
