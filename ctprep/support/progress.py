"""Progress bars and messages, on standard error."""

import sys

from tqdm import tqdm


class _Bar(tqdm):
    monitor_interval = 0  # its thread would keep workers from being forked


def progress_bar(action: str, total: int | None, unit: str, *, show: bool) -> tqdm:
    """In a log file, the bar is drawn every half minute and not ten times a second."""
    terminal = sys.stderr.isatty()
    return _Bar(
        desc=action,
        total=total,
        unit=f" {unit}",
        disable=not show or total == 0,
        leave=False,
        smoothing=0.05,
        mininterval=0.1 if terminal else 30,
        miniters=1,
        delay=0.5 if total is None else 0,
        dynamic_ncols=terminal,
    )


def say(message: object) -> None:
    """A line of its own, above any bar."""
    tqdm.write(str(message), file=sys.stderr)
