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


RUN_TWICE = """
import os, sys, threading
os.environ["OPENBLAS_NUM_THREADS"] = "1"
from ctprep.support.workers import Workers

def work(item, threads):
    if item == 3:
        os._exit(1)
    return "inherited" in sys.modules

sys.modules["inherited"] = sys
for _ in range(2):
    outcomes = sorted(Workers(2).run(work, range(6), [200] * 6))
    print([each.result for each in outcomes if not each.error], "died" in outcomes[3].error)
    threading.Thread(target=threading.Event().wait, daemon=True).start()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="other systems never fork")
def test_workers_are_forked_only_while_there_is_no_other_thread():
    done = subprocess.run([sys.executable, "-c", RUN_TWICE], capture_output=True, text=True)
    forked, spawned = done.stdout.splitlines()
    assert forked.startswith("[True, True") and forked.endswith("True")
    assert spawned == f"{[False] * 5} True" and not done.stderr


KILLED_WHILE_ANSWERING = """
import multiprocessing, os, time
os.environ["OPENBLAS_NUM_THREADS"] = "1"
from ctprep.support.workers import Workers

def answers():
    return Workers(2).run(lambda item, threads: bytes(2**22), range(6), [200] * 6)

for _ in answers():
    break  # as on Ctrl-C
assert not multiprocessing.active_children()

outcomes = answers()
first = next(outcomes)
time.sleep(0.1)
multiprocessing.active_children()[0].kill()
print([each.error for each in (first, *outcomes)], flush=True)

in_daemon = lambda: print([each.error for each in answers()])
daemon = multiprocessing.get_context("fork").Process(target=in_daemon, daemon=True)
daemon.start()
daemon.join()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="other systems never fork")
def test_work_ends_when_workers_are_killed_while_answering_and_in_a_daemon():
    command = [sys.executable, "-c", KILLED_WHILE_ANSWERING]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == (f"{[None] * 6}\n" * 2, "")


AS_ON_WINDOWS = """
import multiprocessing, os, time
from ctprep.support.processes import _prepare_worker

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
