"""The least that a plain script must do for each job on a store: no checksums, headers or tables.

Usage: python -m benchmarks.store_floors JOB ARGUMENT...
"""

import json
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from benchmarks.floors import inflated, paths

PIXELS, MASKS = "scans/*/0", "scans/*/labels/*/0"


class Array:
    """A compressed array of a store: a Blosc chunk for each slice, and their places at the end."""

    def __init__(self, folder: Path) -> None:
        facts = json.loads((folder / "zarr.json").read_bytes())
        self.shape, self.dtype, self.path = facts["shape"], facts["data_type"], folder / "c.0.0.0"

    def slices(self, chosen: slice = np.s_[:]) -> Iterator[np.ndarray]:
        from imagecodecs import blosc_decode

        with open(self.path, "rb", buffering=0) as file:
            file.seek(-16 * self.shape[0] - 4, os.SEEK_END)
            places = np.frombuffer(file.read()[:-4], "<u8").reshape(-1, 2)
            for start, length in places[chosen].tolist():
                data = blosc_decode(os.pread(file.fileno(), length - 4, start), numthreads=1)
                yield np.frombuffer(data, self.dtype).reshape(self.shape[1:])

    def read(self, part: tuple[slice, ...] = np.s_[:, :, :]) -> np.ndarray:
        out = np.empty(np.broadcast_to(0, self.shape)[part].shape, self.dtype)
        for target, image in zip(out, self.slices(part[0]), strict=True):
            target[:] = image[part[1:]]
        return out

    def windowed(self, windows: list[tuple[float, float]]) -> np.ndarray:
        import cv2

        out = np.empty((self.shape[0], len(windows), *self.shape[1:]), np.uint8)
        for targets, image in zip(out, self.slices(), strict=True):
            for target, (low, high) in zip(targets, windows, strict=True):
                gain = 255 / (high - low)
                cv2.addWeighted(image, gain, image, 0, -low * gain, target, cv2.CV_8U)
        return out


def arrays(store: str | Path, pattern: str) -> list[Array]:
    return [Array(folder) for folder in sorted(Path(store).glob(pattern))]


def write_gzip(path: str, images: Iterable[np.ndarray]) -> None:
    from isal import isal_zlib

    gzip = isal_zlib.compressobj(1, wbits=31)
    with open(path, "wb") as file:
        file.writelines(gzip.compress(image.data) for image in images)
        file.write(gzip.flush())


def export(form: str, store: str | Path, out: str | Path) -> None:
    for number, array in enumerate(arrays(store, PIXELS) + arrays(store, MASKS)):
        if form == "png":
            import cv2

            for z, image in enumerate(array.slices()):
                values = image if image.itemsize == 1 else (image + 1024).view(np.uint16)
                Path(f"{out}/{number}-{z}.png").write_bytes(cv2.imencode(".png", values)[1].data)
        elif form == "npy":
            with open(f"{out}/{number}.npy", "wb") as file:
                file.writelines(image.data for image in array.slices())
        else:
            write_gzip(f"{out}/{number}.nii.gz", array.slices())


def restore(listing: str | Path, out: str | Path) -> None:
    """`listing` has each prediction's path and shape, its size in the source, and the source's."""
    for number, (path, shape, size, whole) in enumerate(json.loads(Path(listing).read_bytes())):
        if path.endswith(".npy"):
            values = np.load(path, "r")
        else:
            values = np.frombuffer(b"".join(inflated(path)), np.uint8, offset=352).reshape(shape)
        write_gzip(f"{out}/{number}.nii.gz", _on_source(values, size, whole))


def _on_source(values: np.ndarray, size: list[int], whole: list[int]) -> Iterator[np.ndarray]:
    import cv2

    image = np.zeros(whole[1:], values.dtype)
    yield from [image] * (whole[0] - size[0])
    for depth in np.linspace(0, len(values) - 1, size[0], endpoint=False):
        z, share = int(depth), depth % 1
        if values.dtype.kind == "f":
            plane, how = cv2.addWeighted(values[z], 1 - share, values[z + 1], share, 0), "LINEAR"
        else:
            plane, how = values[z], "NEAREST"
        resized = cv2.resize(plane, size[:0:-1], interpolation=getattr(cv2, f"INTER_{how}"))
        image[: size[1], : size[2]] = resized
        yield image


def crop_and_masks(masks: str, out: str, *arguments: str) -> None:
    """The masks are only decompressed and compressed again, after a crop without them."""
    from imagecodecs import blosc_encode

    from ctprep.cli import main

    main([*arguments], standalone_mode=False)
    for number, path in enumerate(paths(masks)):
        with open(f"{out}/{number}.mask", "wb") as file:
            for piece in filter(None, inflated(path)):
                file.write(blosc_encode(piece, 5, compressor="lz4", typesize=1, numthreads=1))


def migrate(source: str | Path, store: str | Path) -> None:
    """See that no source file has changed, and write the store's two documents again."""
    for path in paths(str(source)):
        os.stat(path)
    for path in (Path(store, "zarr.json"), Path(store, "index/zarr.json")):
        path.write_text(json.dumps(json.loads(path.read_bytes())), "utf-8")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
