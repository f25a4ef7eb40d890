"""`crop` on a real Dask scheduler with two workers, all on loopback."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
from dicom_files import hounsfield, save, series
from distributed import Client
from helpers import CTPREP, contents, free_port, is_listening, run, start, wait_until

import ctprep
from ctprep.sources import inventory
from ctprep.sources.dicom import grouping, parsing
from ctprep.support import cluster
from ctprep.support.workers import Workers

DASK = [sys.executable, "-m", "dask"]


@pytest.fixture
def dask(tmp_path):
    """The address, and the scheduler's and workers' processes."""
    port = free_port()
    address, processes = f"tcp://127.0.0.1:{port}", []

    def launch(*arguments):
        local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        processes.append(
            subprocess.Popen(
                [*DASK, *arguments, *local],
                env=os.environ | {"DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "0"},
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        )

    try:
        launch("scheduler", "--port", str(port))
        for _ in range(2):
            launch("worker", address, "--nthreads", "1", "--local-directory", tmp_path / "dask")
        wait_until(lambda: is_listening(port))
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=90)
        yield address, processes
    finally:
        for process in processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def crop_and_kill(source, address, victim):
    process = start(*CTPREP, "crop", source, "--size", 32, "--scheduler", address)
    wait_until(lambda: any(Path("data.zarr").glob("scans/*/zarr.json")))
    os.killpg(victim.pid, signal.SIGKILL)
    assert len(ctprep.open()) < 30
    message = process.communicate(timeout=120)[1]
    return process.returncode, message


def test_a_killed_worker_costs_no_scan(busy, dask):
    (source, whole), (address, processes) = busy, dask
    status, message = crop_and_kill(source, address, processes[1])
    assert status == 0, message
    assert contents("data.zarr") == whole


def test_a_killed_scheduler_ends_the_run_clearly(busy, dask):
    (source, whole), (address, processes) = busy, dask
    status, message = crop_and_kill(source, address, processes[0])
    assert status == 1 and "the cluster failed" in message and "Traceback" not in message
    for process in processes[1:]:
        os.killpg(process.pid, signal.SIGKILL)
    run("crop", source, "--size", 32, "--jobs", 1)
    assert contents("data.zarr") == whole


def test_work_runs_on_the_workers_and_one_that_kills_them_fails_alone(dask):
    def work(item, threads):
        if item == 2:
            os._exit(1)
        return os.getpid()

    with Workers(scheduler=dask[0]) as workers:
        outcomes = sorted(workers.run(work, range(6), [500] * 6))
    assert [outcome.error is not None for outcome in outcomes] == [i == 2 for i in range(6)]
    assert os.getpid() not in {outcome.result for outcome in outcomes}


def test_series_are_listed_and_grouped_on_the_cluster(dask, monkeypatch):
    monkeypatch.setattr(inventory, "WEIGHT_WORTH_WORKERS", 0)
    monkeypatch.setattr(parsing, "NEW_FILES_WORTH_WORKERS", 0)
    monkeypatch.setattr(grouping, "SLICES_WORTH_WORKERS", 0)
    spread, unlinked = series(hounsfield(1)), series(hounsfield(2), number=2, study=2)
    for dataset in unlinked:
        dataset.SeriesInstanceUID = dataset.StudyInstanceUID = dataset.SOPInstanceUID
    save("data/a/first", spread[:4])
    save("data/a/second", spread[4:])
    save("data/b", unlinked)
    assert ctprep.crop(store="alone.zarr", size=32, jobs=1).cropped == 2
    assert ctprep.crop(size=32, scheduler=dask[0]).cropped == 2
    assert ctprep.crop(size=32, scheduler=dask[0]).unchanged == 2
    assert contents("data.zarr") == contents("alone.zarr")


def test_a_cluster_without_workers_is_given_up_on(dask, monkeypatch):
    monkeypatch.setattr(cluster, "NO_WORKER_SECONDS", 1)
    for process in dask[1][1:]:
        os.killpg(process.pid, signal.SIGKILL)
    with Workers(scheduler=dask[0]) as workers, pytest.raises(ctprep.StoreError, match="went away"):
        list(workers.run(lambda item, threads: item, range(3), [1] * 3))


def test_no_scheduler_is_a_clear_error(dataset, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 1)
    with pytest.raises(ctprep.CtprepError, match="no Dask scheduler answers"):
        ctprep.crop(scheduler=f"127.0.0.1:{free_port()}")
    assert not Path("data.zarr").exists()


def test_errors_in_workers_reach_the_caller_and_stop_the_waiting_tasks(dask, monkeypatch, capsys):
    folder = Path.cwd()

    def faulty(item, threads):
        return 1 // item

    def full_disk(item, threads):
        (folder / f"{item}.started").touch()
        time.sleep(0.05)
        raise ctprep.StoreError("the disk is full")

    monkeypatch.setenv("CTPREP_TRACEBACK", "1")  # the workers have started without it
    with Workers(scheduler=dask[0]) as workers, Client(dask[0], set_as_default=False) as client:
        assert "unexpected" in min(workers.run(faulty, range(2), [1, 1])).error
        assert "in faulty" in capsys.readouterr().err
        with pytest.raises(ctprep.StoreError, match=r"^the disk is full$"):
            list(workers.run(full_disk, range(400), [500] * 400))
        wait_until(lambda: not any(client.processing().values()))
        assert len(list(Path().glob("*.started"))) < 400

        monkeypatch.setattr(cluster, "ANSWER_SECONDS", 0.5)
        monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.5)
        client.close()
        os.killpg(dask[1][0].pid, signal.SIGSTOP)
        with pytest.raises(ctprep.StoreError, match="scheduler does not answer"):
            list(workers.run(faulty, range(2), [1, 1]))
