"""Failed scans as lines for the user. Many that failed in one way make one line with a count."""

import re
from collections import defaultdict
from collections.abc import Sequence

from ctprep.errors import Failure
from ctprep.support.text import counted, some_of

MOST_SHOWN = 5
# An option with its value, which tells two remedies apart; or else a file's name or a number.
_OPTION_OR_DETAIL = re.compile(r"(--[a-z-]+ \S+)|\S*(?:[\d/]|\.\w)\S*")


def failure_lines(failures: Sequence[Failure], full_list: str) -> list[str]:
    """`full_list` says where the user finds every failure."""
    kinds = defaultdict(list)
    for scan, cause in failures:
        # A volume's id is its path, with which its cause starts too.
        failure = Failure(scan, cause.removeprefix(f"{scan}: "))
        kinds[_kind(failure)].append(failure)
    lines = []
    for alike in kinds.values():
        if len(alike) <= MOST_SHOWN:
            lines += [f"Failed: {scan}: {cause}" for scan, cause in alike]
        else:
            scans = some_of([failure.scan for failure in alike])
            lines.append(
                f"Failed in the same way: {counted(len(alike), 'scan')} ({scans}; {full_list} "
                f"lists them all). The first: {alike[0].cause}"
            )
    return lines


def _kind(failure: Failure) -> tuple[str, ...]:
    cause = failure.cause.replace(f"{failure.scan}/", "")
    return tuple(_OPTION_OR_DETAIL.sub(lambda found: found[1] or "", cause).split())
