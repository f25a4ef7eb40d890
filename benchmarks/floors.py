"""Only decoding, with the libraries that ctprep uses and no header parsed.

Usage: python -m benchmarks.floors FORMAT SOURCE FILES [OUT]. It fails below FILES files.
"""

import os
import sys
from collections.abc import Iterator

import numpy as np

CHUNK_BYTES = 2**18  # small enough that no fresh memory is needed
PIXEL_DATA, START_OF_IMAGE = b"\xe0\x7f\x10\x00OB", b"\xff\xd8"
# What ends the header of a compressed volume file. NIfTI compresses its header too.
HEADER_ENDS = {".gz": b"", ".mha": b"ElementDataFile = LOCAL\n", ".nrrd": b"\n\n"}


def paths(source: str, suffix: str = "") -> Iterator[str]:
    for folder, _, names in os.walk(source, followlinks=True):
        yield from (os.path.join(folder, name) for name in names if name.endswith(suffix))


def read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()


def jpeg(source: str) -> Iterator[np.ndarray]:
    from simplejpeg import decode_jpeg

    return (decode_jpeg(read(path), "GRAY") for path in paths(source, ".jpg"))


def jpeg_stored(source: str, out: str) -> Iterator[np.ndarray]:
    """With the least that a scan of one picture needs: a resize, a preview and five files."""
    import cv2
    from simplejpeg import encode_jpeg

    for number, image in enumerate(jpeg(source)):
        preview = encode_jpeg(cv2.resize(image, (192, 192))[..., None], 70, "GRAY", "Gray")
        files = {"zarr.json": preview}
        for array, side in (("0", 384), ("thumbnails", 32)):
            os.makedirs(f"{out}/{number}/{array}")
            files[f"{array}/zarr.json"] = bytes(600)
            files[f"{array}/c.0.0.0"] = cv2.resize(image, (side, side))
        for name, data in files.items():
            with open(f"{out}/{number}/{name}", "wb", buffering=0) as file:
                file.write(data)
        yield image


def jpeg_lossless(source: str) -> Iterator[np.ndarray]:
    from imagecodecs import jpeg8_decode

    for data in map(read, paths(source)):
        element = data.rindex(PIXEL_DATA)
        yield jpeg8_decode(memoryview(data)[data.index(START_OF_IMAGE, element) :])


def inflated(path: str) -> Iterator[bytes]:
    from isal import igzip_lib

    suffix = os.path.splitext(path)[1]
    wrapper = igzip_lib.DECOMP_ZLIB if suffix == ".mha" else igzip_lib.DECOMP_GZIP
    decoder, end = igzip_lib.IgzipDecompressor(wrapper), HEADER_ENDS[suffix]
    with open(path, "rb", buffering=0) as file:
        file.seek(file.read(4096).index(end) + len(end))
        while not decoder.eof:
            data = file.read(CHUNK_BYTES // 2) if decoder.needs_input else b""
            yield decoder.decompress(data, CHUNK_BYTES)


def compressed(source: str) -> Iterator[np.ndarray]:
    return (np.frombuffer(piece, np.uint8) for path in paths(source) for piece in inflated(path))


def plain(source: str) -> Iterator[np.ndarray]:
    for path in paths(source):
        with open(path, "rb", buffering=0) as file:
            while piece := file.read(CHUNK_BYTES):
                yield np.frombuffer(piece, np.uint8)


if __name__ == "__main__":
    form, source, expected, *out = sys.argv[1:]
    if (found := sum(1 for _ in globals()[form](source, *out))) < int(expected):
        raise SystemExit(f"decoded only {found} of {expected}")
