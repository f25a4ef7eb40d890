"""`crop` on several cores, and killed at awkward moments."""

import os
import resource
import signal
import subprocess
import threading
from itertools import count
from pathlib import Path

import psutil
import pytest
from helpers import CTPREP, contents, crop, failing_writes, run, start, wait_until, write_stack

import ctprep
from ctprep.sources.images import Stack
from ctprep.store.verify import verify
from ctprep.support.workers import Workers


def start_and_let_one_scan_finish(source):
    process = start(*CTPREP, "crop", source, "--size", 32, "--jobs", 2)
    wait_until(lambda: any(Path("data.zarr").glob("scans/*/zarr.json")))
    return process, psutil.Process(process.pid).children()


@pytest.mark.parametrize("how", ["ctrl-c", "kill-all", "kill-parent"])
def test_a_killed_run_resumes_to_the_same_store(busy, how):
    source, whole = busy
    process, children = start_and_let_one_scan_finish(source)
    send = os.kill if how == "kill-parent" else os.killpg
    send(process.pid, signal.SIGINT if how == "ctrl-c" else signal.SIGKILL)
    message = process.communicate(timeout=60)[1]  # returns only once no worker is left either
    assert children and "Traceback" not in message
    assert process.returncode == (130 if how == "ctrl-c" else -signal.SIGKILL)

    finished = len(ctprep.open())
    assert 0 < finished < 30 and verify().problems == []
    assert crop(source).cropped == 30 - finished
    assert contents("data.zarr") == whole


def test_a_dead_worker_costs_no_scan(busy):
    source, whole = busy
    process, children = start_and_let_one_scan_finish(source)
    next(child for child in children if "resource_tracker" not in " ".join(child.cmdline())).kill()
    process.communicate(timeout=120)
    assert process.returncode == 0
    assert contents("data.zarr") == whole


def test_a_second_writer_is_refused(busy):
    source, whole = busy
    process, _ = start_and_let_one_scan_finish(source)
    os.killpg(process.pid, signal.SIGSTOP)
    try:
        assert "another ctprep run" in run("crop", source, "--overwrite", status=2).stderr
    finally:
        os.killpg(process.pid, signal.SIGCONT)
    process.communicate(timeout=60)
    assert contents("data.zarr") == whole


def test_a_disk_that_takes_no_more_stops_the_run_clearly(busy):
    source, whole = busy
    result = subprocess.run(
        [*CTPREP, "crop", source, "--size", "32", "--jobs", "2"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000)),
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},  # Python 3.11 would keep cut .pyc files
        capture_output=True,
        encoding="utf-8",
        timeout=60,
    )
    assert result.returncode == 1
    assert "cannot write" in result.stderr and "Traceback" not in result.stderr
    assert len(ctprep.open()) == 0
    crop(source)
    assert contents("data.zarr") == whole


@pytest.mark.parametrize("situation", ["new", "changed", "overwrite"])
def test_a_failure_at_any_write_leaves_whole_scans(tmp_path, volume, situation):
    options = {"k": 3, "overwrite": True} if situation == "overwrite" else {}
    for moment in count():
        source, store = tmp_path / f"data{moment}", tmp_path / f"store{moment}"
        for name in "ab":
            write_stack(source / name, volume[:3])
        if situation != "new":
            crop(source, store)
            write_stack(source / "a", volume[4:8])
        with failing_writes(moment) as outcome:
            crop(source, store, **options)
        if not outcome.failed:
            break
        if (store / "zarr.json").exists():
            assert verify(store).problems == []
        crop(source, store, **options)
        crop(source, f"whole{moment}", **options)
        assert contents(store) == contents(f"whole{moment}")
    assert moment > 5


def test_an_item_that_kills_its_worker_fails_alone():
    def work(item, threads):
        if item == 3:
            os._exit(1)
        return item * 10

    outcomes = sorted(Workers(2).run(work, range(12), [100] * 12))
    assert [o.result for o in outcomes] == [None if i == 3 else i * 10 for i in range(12)]
    assert "worker died" in outcomes[3].error


def test_a_scan_longer_than_the_rest_together_gets_every_core():
    outcomes = sorted(Workers(2).run(lambda _, threads: threads, range(4), [100, 900, 100, 100]))
    assert [outcome.result for outcome in outcomes] == [1, 2, 1, 1]


def test_one_scan_alone_is_shared_between_threads(volume, monkeypatch):
    write_stack("data/scan", volume)
    crop(store="serial.zarr")
    together, load = threading.Barrier(3, timeout=30), Stack.load
    monkeypatch.setattr(Stack, "load", lambda *args: (together.wait(), load(*args))[1])
    assert crop(jobs=3).failures == []
    assert contents("data.zarr") == contents("serial.zarr")
