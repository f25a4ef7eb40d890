"""Small helpers for names and messages."""

import re
from dataclasses import asdict
from typing import Any

DIGITS = re.compile(r"(\d+)")


def natural_key(text: str) -> tuple[list[str | int], str]:
    """The order in which people count: `2.jpg` before `10.jpg`."""
    parts: list = DIGITS.split(text.casefold())
    parts[1::2] = map(int, parts[1::2])
    return parts, text


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some_of(names: list[str], most: int = 3) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def one_line(text: str) -> str:
    """Without line breaks or terminal control codes."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", text)


def differences(first: Any, second: Any) -> str:
    """Between two dataclasses, such as `k is 5, not 3` where 5 is the first's. Empty when equal."""
    return "; ".join(
        f"{name} is {value}, not {getattr(second, name)}"
        for name, value in asdict(first).items()
        if value != getattr(second, name)
    )
