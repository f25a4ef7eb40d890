"""Whole-process timings, with peak memory."""

import compileall
import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared" / "data"
CTPREP = [sys.executable, "-m", "ctprep"]

# As an install does, even where Python is told to write no bytecode.
for package in ("ctprep", "train"):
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
        pause = 0.02
        while not done.wait(pause):
            pause = min(0.5, pause * 1.3)
            with suppress(psutil.Error, OSError, IndexError):
                for each in [pid, *(child.pid for child in psutil.Process(pid).children())]:
                    peaks[each] = _peak_mb(each)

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


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))
