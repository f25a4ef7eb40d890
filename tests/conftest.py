import gc
import locale
import os
import signal
import sys
from functools import cache

import numpy as np
import pytest
from filelock import FileLock
from helpers import PHANTOMS, SHARED, contents, crop, write_stack
from hypothesis import HealthCheck, settings
from PIL import Image

from ctprep.phantom import Phantom, write_dataset

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _in_one_locale():
    """A native library that sets the C locale would make later tests read files as ASCII."""
    before = locale.setlocale(locale.LC_CTYPE)
    yield
    locale.setlocale(locale.LC_CTYPE, before)


@pytest.fixture(autouse=True)
def _no_plots_unless_marked(request, monkeypatch):
    """Drawing a run's plots takes longer than training a tiny model."""
    if "train.engine.fit" in sys.modules and not request.node.get_closest_marker("plots"):
        monkeypatch.setattr("train.scoring.plots.to_png", lambda figure: b"")


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        assert not os.environ.get("CI"), f"CI needs the real scans in {SHARED}"
        pytest.skip("the real scans in ../shared/data are absent")
    return SHARED


@pytest.fixture(scope="session")
def volume():
    return Phantom(1, positive=True, slices=12, size=96).volume()


@pytest.fixture
def dataset(tmp_path):
    """data/ with four small scans: two splits of two classes."""
    for seed, folder in enumerate(["train/covid", "train/non-covid", "val/covid", "val/non-covid"]):
        phantom = Phantom(seed, positive=seed % 2 == 0, slices=8 + seed, size=96)
        write_stack(tmp_path / "data" / folder / "ct_scan_0", phantom.volume())
    return tmp_path / "data"


@pytest.fixture(scope="session")
def built_once(tmp_path_factory):
    """Gives the folder that `build` fills. All of xdist's workers share it, so only read it."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root

    def built(name, build):
        with FileLock(root / f"{name}.lock"):
            if not (root / f"{name}.done").exists():
                (root / name).mkdir(exist_ok=True)
                build(root / name)
                (root / f"{name}.done").touch()
        return root / name

    return built


@pytest.fixture(scope="session")
def phantom_store(built_once):
    """Enough small phantoms to learn from, cropped."""

    def build(root):
        write_dataset(root / "data", jobs=1, **PHANTOMS)
        crop(root / "data", root / "data.zarr", size=64, k=1)

    return built_once("phantoms", build) / "data.zarr"


@pytest.fixture(scope="session")
def findings_store(built_once):
    from findings import write_findings

    return built_once("findings", write_findings) / "data.zarr"


def pytest_collection_finish():
    gc.freeze()  # each training run collects garbage, and need not search the libraries for it


def pytest_configure(config):
    # A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if "PYTEST_XDIST_WORKER" in os.environ:
        os.environ.setdefault("OMP_NUM_THREADS", "1")  # the other cores run other tests


@pytest.fixture(scope="session")
def real(shared):
    """The real JPEG scans, decoded, by name."""

    @cache
    def load(name):
        paths = sorted((shared / "jpeg-scans" / name).iterdir(), key=lambda path: int(path.stem))
        return np.stack([Image.open(path) for path in paths])

    return load


@pytest.fixture(scope="session")
def busy(tmp_path_factory):
    """A source that takes about a second, and the store of an unbroken run."""
    root = tmp_path_factory.mktemp("busy")
    first = write_stack(root / "scan", Phantom(0, positive=True, slices=40).volume(), "{}.jpg")
    (root / "data").mkdir()
    for number in range(30):
        (root / "data" / f"scan{number}").symlink_to(first)
    crop(root / "data", root / "whole.zarr")
    return root / "data", contents(root / "whole.zarr")
