import os
from functools import cache

import numpy as np
import pytest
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
def phantom_store(tmp_path_factory):
    """Enough small phantoms to learn from, cropped."""
    root = tmp_path_factory.mktemp("phantoms")
    write_dataset(root / "data", jobs=1, **PHANTOMS)
    crop(root / "data", root / "data.zarr", size=64, k=1)
    return root / "data.zarr"


def pytest_configure(config):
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
