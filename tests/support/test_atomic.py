import os
import stat
from pathlib import Path

import pytest

from ctprep.store.files import LocalFiles
from ctprep.support.atomic import write_atomically


def test_a_private_file_is_private_while_it_is_written():
    def parts():
        (partial,) = Path().glob("*.partial")
        yield oct(stat.S_IMODE(partial.stat().st_mode)).encode()

    Path("ids.csv").write_text("old")
    write_atomically("ids.csv", parts(), mode=0o600)
    assert Path("ids.csv").read_text("utf-8") == "0o600"
    assert stat.S_IMODE(os.stat("ids.csv").st_mode) == 0o600


def test_sync_saves_the_bytes_before_the_rename_and_the_folder_after_it(monkeypatch):
    synced = []

    def fsync(descriptor):
        status = os.fstat(descriptor)
        what = "folder" if stat.S_ISDIR(status.st_mode) else status.st_size
        synced.append((what, Path("store/root").exists()))

    monkeypatch.setattr(os, "fsync", fsync)
    LocalFiles("store").write("other", [b"abc"])
    LocalFiles("store").write("root", [b"abc"], sync=True)
    assert synced == [(3, False), ("folder", True)]


def test_a_failed_write_leaves_the_old_file_and_nothing_else():
    Path("file").write_text("old")
    with pytest.raises(TypeError):
        write_atomically("file", [b"new", None])
    assert os.listdir() == ["file"] and Path("file").read_text("utf-8") == "old"
