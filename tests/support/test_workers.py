import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from ctprep.support import tasks
from ctprep.support.workers import Workers


@pytest.mark.parametrize("jobs", [1, 2])
def test_an_unexpected_error_says_how_to_see_its_traceback(jobs, monkeypatch, capsys):
    def faulty(item, threads):
        return 1 // item

    def error():
        return min(Workers(jobs).run(faulty, range(4), [100] * 4)).error

    message = error()
    assert "unexpected ZeroDivisionError" in message and "CTPREP_TRACEBACK=1" in message
    assert capsys.readouterr().err == ""
    monkeypatch.setenv("CTPREP_TRACEBACK", "1")
    assert error() == message  # which may be stored, so it holds no path
    assert "in faulty" in capsys.readouterr().err


def test_a_worker_on_another_host_is_not_taken_for_the_caller(monkeypatch):
    tuned = []
    monkeypatch.setattr(tasks, "keep_freed", lambda: tuned.append(True))
    task = tasks.Task(max, [], 1)
    tasks.run_task(task)
    assert not tuned
    tasks.run_task(replace(task, caller=(b"another host", os.getpid())))
    assert tuned


AS_ON_WINDOWS = """
import multiprocessing, os, time
from ctprep.support.workers import _prepare_worker

def worker(parent):
    os.getppid = lambda: parent
    _prepare_worker(parent)
    print("ready", flush=True)
    time.sleep(120)

if __name__ == "__main__":
    multiprocessing.get_context("spawn").Process(target=worker, args=[os.getpid()]).start()
"""


def test_a_worker_ends_with_its_parent_where_getppid_never_changes():
    """`multiprocessing` gives a handle to the parent everywhere, as loky does on Windows."""
    Path("parent.py").write_text(AS_ON_WINDOWS)
    with subprocess.Popen([sys.executable, "parent.py"], stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"ready\n"
        parent.kill()
        parent.communicate(timeout=60)  # returns only once the worker has closed its output too
