"""The order in which people count: `2.jpg` before `10.jpg`."""

import re

DIGITS = re.compile(r"(\d+)")


def natural_key(text: str) -> tuple[list[str | int], str]:
    parts: list = DIGITS.split(text.casefold())
    parts[1::2] = map(int, parts[1::2])
    return parts, text
