import errno
import fcntl
import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import crop, run

from ctprep.errors import StoreError
from ctprep.support.locks import locked

BUSY = StoreError("busy")


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP], ids=errno.errorcode.get)
def no_flock(request, monkeypatch):
    def flock(*_):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "flock", flock)


def test_a_held_lock_is_refused_with_no_advice_to_delete_it():
    with locked("a/lock", BUSY), pytest.raises(StoreError, match=r"^busy$"), locked("a/lock", BUSY):
        pass
    with locked("a/lock", BUSY):
        assert os.listdir("a") == ["lock"]


@pytest.mark.filterwarnings("error")
def test_without_flock_crop_works_and_a_second_writer_is_told_the_file(dataset, no_flock):
    assert crop().cropped == 4
    lock = Path("data.zarr/index/writer.lock").resolve()
    with locked(lock, BUSY):
        assert f"delete {lock}" in run("crop", "--size", 32, status=2).stderr
    assert crop().unchanged == 4


def test_without_flock_the_lock_of_a_killed_process_is_taken_over(no_flock):
    code = "import filelock, os; lock = filelock.SoftFileLock('lock'); lock.acquire(); os._exit(0)"
    subprocess.run([sys.executable, "-c", code], check=True)
    left = Path("lock").read_text("utf-8")
    with locked("lock", BUSY):
        assert Path("lock").read_text("utf-8") != left
