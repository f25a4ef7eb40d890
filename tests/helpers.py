import csv
import gzip
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import ctprep
from ctprep.cli import main
from ctprep.errors import StorageError
from ctprep.store.files import LocalFiles

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"
CTPREP = [sys.executable, "-m", "ctprep"]
PHANTOMS = {"scans": 64, "slices": 16, "size": 128}
# The smallest training that exercises everything.
TINY = {"backbone": "test_resnet", "weights": "none", "size": 32, "slices": 2, "epochs": 1}


def write_stack(folder, volume, name="{}.png", mode=None, **save):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for index, pixels in enumerate(volume):
        image = Image.fromarray(pixels)
        path = folder / (name(index) if callable(name) else name.format(index))
        (image.convert(mode) if mode else image).save(path, **save)
    return folder


def invoke(command, *args, status=0):
    result = CliRunner().invoke(command, list(map(str, args)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def run(*args, status=0):
    return invoke(main, *args, status=status)


def crop(source="data", store="data.zarr", **options):
    """Crop in this process, into small slices."""
    return ctprep.crop(source, store, **{"size": 32, "jobs": 1, **options})


def cropped(source="data", store="data.zarr", **options):
    assert crop(source, store, **options).failures == []
    return ctprep.open(store)


def only_scan(source="data", store="data.zarr", **options):
    (scan,) = cropped(source, store, **options)
    return scan


def only_failure(source="data", **options):
    (failure,) = crop(source, **options).failures
    return failure.cause


def assert_same(scan, volume, **params):
    """`scan` is what the clean array `volume` gives."""
    expected = ctprep.crop_volume(volume, **{"size": 32, **params})
    assert scan.window == expected.window
    np.testing.assert_array_equal(scan.boxes, expected.boxes)
    np.testing.assert_array_equal(scan.areas, expected.areas)
    np.testing.assert_array_equal(scan.read(), expected.pixels)


def assert_matches_reference(scan, name):
    with open(SHARED / "reference" / "slices.csv") as file:
        rows = [row for row in csv.DictReader(file) if row["scan"] == name]
    sides = ("top", "bottom", "left", "right")
    assert scan.boxes.tolist() == [[int(row[side]) for side in sides] for row in rows]
    assert scan.areas.tolist() == [int(row["area"]) for row in rows]
    assert list(range(*scan.window)) == [int(row["slice"]) for row in rows if row["kept"] == "1"]


def contents(folder):
    """Every file below `folder`, with its bytes."""
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in Path(folder).rglob("*")
        if path.is_file() and path.suffix != ".lock"
    }


def start(*command, **options):
    return subprocess.Popen(
        list(map(str, command)),
        stderr=subprocess.PIPE,
        encoding="utf-8",
        start_new_session=True,
        **options,
    )


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.005)


def flags(options):
    """Keywords as command-line options."""
    return [str(part) for name, value in options.items() for part in (f"--{name}", value)]


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def program(name):
    """A program that some tests need. Without it they skip, except in CI."""
    if path := shutil.which(name):
        return path
    assert not os.environ.get("CI"), f"{name} is not installed"
    return pytest.skip(f"{name} is not installed")


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def table(name, *rows):
    Path(name).write_text("\n".join(rows) + "\n", encoding="utf-8")
    return name


def all_text(*folders):
    """The names and contents of all their files, with compressed ones expanded."""
    files = [pair for folder in folders for pair in contents(folder).items()]
    expanded = (gzip.decompress(data) if name.endswith(".gz") else data for name, data in files)
    return b"\n".join([*(name.encode() for name, _ in files), *expanded])


@contextmanager
def failing_writes(moment):
    """From the store's change number `moment` on, nothing reaches the disk, as after a kill."""
    steps, outcome = count(), SimpleNamespace(failed=False)

    def failing(real):
        def step(*args, **options):
            if next(steps) >= moment:
                outcome.failed = True
                raise StorageError("the disk has gone")
            return real(*args, **options)

        return step

    with pytest.MonkeyPatch.context() as patch, suppress(StorageError):
        for name in ("write", "delete", "delete_tree"):
            patch.setattr(LocalFiles, name, failing(getattr(LocalFiles, name)))
        yield outcome
