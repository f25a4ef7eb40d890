"""Whole-process timings, with peak memory."""

import compileall
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

import psutil

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared" / "data"
CTPREP = [sys.executable, "-m", "ctprep"]
PEER = [sys.executable, "-m", "benchmarks.peers"]
FLOOR = [sys.executable, "-m", "benchmarks.floors"]

# As an install does, even where Python is told to write no bytecode.
for package in ("ctprep", "train", "benchmarks"):
    compileall.compile_dir(ROOT / package, quiet=1)


class Timing(NamedTuple):
    seconds: float
    parent_mb: float
    worker_mb: float


def _peak_mb(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text("utf-8")
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def timed(*command: object, cores: int | None = None, ok: tuple[int, ...] = (0,)) -> Timing:
    """Run `command` on the first `cores` cores (Linux only)."""
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    peaks: dict[int, float] = {}
    done = threading.Event()

    def watch(pid: int) -> None:
        # The parent may peak just before it ends. Looking for its children costs far more.
        for tick in count(1):
            if done.wait(0.02):
                return
            with suppress(psutil.Error, OSError, IndexError):
                peaks[pid] = _peak_mb(pid)
                for child in psutil.Process(pid).children() if tick % 20 == 0 else ():
                    peaks[child.pid] = _peak_mb(child.pid)

    os.sync()  # so that no run pays for the last one's writes
    with tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)),
            stdout=log,
            stderr=log,
            cwd=ROOT,
            preexec_fn=lambda: os.sched_setaffinity(0, allowed),
        )
        threading.Thread(target=watch, args=(process.pid,), daemon=True).start()
        process.wait()
        seconds = time.perf_counter() - started
        done.set()
        if process.returncode not in ok:
            log.seek(0)
            raise SystemExit(f"{command} failed:\n{log.read()[-3000:]}")
    return Timing(seconds, peaks.pop(process.pid, 0), max(peaks.values(), default=0))


@contextmanager
def on_dask() -> Iterator[list[str]]:
    """The options that send `crop` to a new cluster of two workers."""
    from distributed import SubprocessCluster

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with SubprocessCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        cluster.wait_for_workers(2)
        yield ["--scheduler", cluster.scheduler_address]


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))
