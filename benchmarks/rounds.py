"""Timing rows against each other. They take turns, so that a busy moment hurts all alike."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from resource import RUSAGE_CHILDREN, getrusage
from statistics import median

import click

from benchmarks.floors import paths, read
from benchmarks.timing import Timing, on_dask, print_header, print_row, timed

STORED = "scans/*/0/c.*"  # one file for each scan in a store


@dataclass(frozen=True)
class Row:
    command: list[object] | Callable[[], object]  # a whole process, or a call in this one
    against: str | None = None  # the row that its time is divided by
    writes: tuple[str, int] | None = None  # a pattern below `out`, and how many files must match
    cores: int = 1
    is_slow: bool = False  # it runs in the first round only
    is_rerun: bool = False  # it starts from what the row before it wrote
    is_on_dask: bool = False
    starts_from: Path | None = None  # a folder that is copied to `out` beforehand


@dataclass(frozen=True)
class Plan:
    only: tuple[str, ...]
    skip: tuple[str, ...]
    rounds: int
    cpu: bool

    def chosen(self, rows: Mapping[str, Row]) -> dict[str, Row]:
        """The rows asked for, and those that they are compared with."""
        names = {n for n in rows if _matches(n, self.only or ("*",)) and not _matches(n, self.skip)}
        if not names:
            raise SystemExit("No row is chosen. These are the rows:\n" + "\n".join(rows))
        names |= {rows[name].against for name in names}
        return {name: row for name, row in rows.items() if name in names}


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def options(rounds: int = 3) -> Callable[[Callable], Callable]:
    """Adds `work`, and the fields of a `Plan`."""
    added = [
        click.option("--work", type=Path, help="Generated inputs are kept here, and reused."),
        click.option("--only", multiple=True, help="Names of rows; * is a wildcard."),
        click.option("--skip", multiple=True, help="Names of rows to leave out."),
        click.option("--rounds", default=rounds, help="0 only generates the inputs."),
        click.option("--cpu", is_flag=True, help="Count CPU time, as a busy machine needs."),
    ]

    def decorate(main: Callable) -> Callable:
        for option in reversed(added):
            main = option(main)
        return main

    return decorate


@contextmanager
def folders(work: Path | None) -> Iterator[tuple[Path, Path]]:
    """The folder for inputs, and a temporary one on the same disk."""
    if work:
        work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=work) as scratch:
        yield (work or Path(scratch)).resolve(), Path(scratch).resolve()


def measure(rows: Mapping[str, Row], out: Path, plan: Plan) -> dict[str, list[Timing]]:
    """Each row's timing in each round. `out` is where the rows write."""
    timings: dict[str, list[Timing]] = {}
    warm = {out}
    for number in range(plan.rounds):
        for name, row in plan.chosen(rows).items():
            if number and row.is_slow:
                continue
            for folder in _inputs(row) - warm:  # or the first row would pay for the disk
                warm.add(folder)
                for path in paths(str(folder)):
                    read(path)
            if not row.is_rerun:
                shutil.rmtree(out, ignore_errors=True)
                if row.starts_from:
                    shutil.copytree(row.starts_from, out)
                else:
                    out.mkdir()
            timings.setdefault(name, []).append(_run(row, plan.cpu))
            if row.writes:
                pattern, expected = row.writes
                found = sum(path.stat().st_size > 0 for path in out.glob(pattern))
                if found != expected:
                    raise SystemExit(f"{name} wrote {found} of {expected} files like {pattern}")
            click.echo(f"{name}: {timings[name][-1].seconds:.2f} s", err=True)
    return timings


def _inputs(row: Row) -> set[Path]:
    return set() if callable(row.command) else {p for p in row.command if isinstance(p, Path)}


def _run(row: Row, cpu: bool) -> Timing:
    if callable(row.command):
        return _called(row.command, row.cores, time.process_time if cpu else time.perf_counter)
    with on_dask() if row.is_on_dask else nullcontext([]) as more:
        before = sum(getrusage(RUSAGE_CHILDREN)[:2])
        timing = timed(*row.command, *more, cores=row.cores)
        used = sum(getrusage(RUSAGE_CHILDREN)[:2]) - before
    return timing._replace(seconds=used) if cpu else timing


def _called(call: Callable[[], object], cores: int, clock: Callable[[], float]) -> Timing:
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:cores])
    try:
        started = clock()
        call()
        return Timing(clock() - started, 0, 0)
    finally:
        os.sched_setaffinity(0, allowed)


def spread(values: list[float], places: int = 2) -> str:
    """The median, with the lowest and the highest."""
    text = f"{median(values):.{places}f}"
    return f"{text} ({min(values):.{places}f}–{max(values):.{places}f})" if values[1:] else text


def _ratio(own: list[Timing], other: list[Timing]) -> str:
    if len(own) == len(other):
        ratios = [a.seconds / b.seconds for a, b in zip(own, other, strict=True)]
    else:
        ratios = [a.seconds / b.seconds for a in own for b in other]
    return spread(ratios) + (f" = 1 / {1 / median(ratios):.2f}" if median(ratios) < 1 else "")


def compare(title: str, slices: int, rows: Mapping[str, Row], out: Path, plan: Plan) -> None:
    """Measure the rows, and print their table."""
    if not (timings := measure(rows, out, plan)):
        return
    heading = f"{title}, {slices:,} slices"
    print_header(heading, "s", "ms a slice", "time against", "ratio", "peak MB", "a worker's")
    for name, own in timings.items():
        seconds, parent, worker = map(median, zip(*own, strict=True))
        against = rows[name].against
        print_row(
            name,
            f"{seconds:.2f}",
            f"{1000 * seconds / slices:.3f}",
            *((against, _ratio(own, timings[against])) if against in timings else ("", "")),
            *(f"{mb:.0f}" if mb else "" for mb in (parent, worker)),
        )
