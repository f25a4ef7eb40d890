"""The planes of a mask's files, with the values that they hold."""

from collections.abc import Iterator

import numpy as np

from ctprep.errors import ScanError
from ctprep.sources.images import Pictures, open_picture
from ctprep.sources.volumes.files import VolumeFiles
from ctprep.sources.volumes.header import VolumeHeader
from ctprep.volume import HuScale

# Pillow spreads grey values of 2 and 4 bits over 0..255.
GREY_FACTORS = {"L;2": 85, "L;4": 17}
# A writer's rescaling to fit the type leaves whole numbers this far off.
RESCALING_ERROR = 0.01


def volume_planes(files: VolumeFiles, header: VolumeHeader) -> Iterator[np.ndarray]:
    """In the order of the file, with its fastest axis last."""
    if header.volumes > 1:
        raise ScanError(
            f"it holds {header.volumes} channels or layers, and a mask has one. Save one label "
            "map, or give each channel a file and a --masks of its own"
        )
    columns, rows, _ = header.shape
    rest = np.empty(0, header.dtype)
    for slab in files.slabs(header):
        voxels = np.concatenate([rest, slab]) if len(rest) else slab
        planes, rest = np.split(voxels, [len(voxels) - len(voxels) % (rows * columns)])
        for plane in planes.reshape(-1, rows, columns):
            yield plane if header.scale == HuScale() else _rescaled(plane, header.scale)


def _rescaled(plane: np.ndarray, scale: HuScale) -> np.ndarray:
    values = scale.to_hu(plane)
    whole = np.rint(values)
    return np.where(np.abs(values - whole) < RESCALING_ERROR, whole, values)


def picture_planes(pictures: Pictures, order: list[int]) -> Iterator[np.ndarray]:
    sizes = set()
    for index in order:
        name = pictures.names[index]
        plane = _picture(pictures.read(name, pictures.sizes[index]), name)
        sizes.add(plane.shape)
        if len(sizes) > 1:
            raise ScanError(f"{name} differs in size from the other pictures; give all one size")
        yield plane


def _picture(data: bytes, name: str) -> np.ndarray:
    """A palette's indices, and otherwise the grey values at the depth that the file has."""
    from PIL import ImageOps

    image = open_picture(data, name)
    if image.format in ("JPEG", "MPO", "WEBP") or "jpeg" in str(image.info.get("compression")):
        raise ScanError(
            f"{name} has a lossy compression, which changes a mask's values; export the mask "
            "again as PNG"
        )
    packing = str(image.tile[:1])
    try:
        ImageOps.exif_transpose(image, in_place=True)
        values = np.asarray(image)
    except (OSError, ValueError, SyntaxError) as error:
        raise ScanError(f"{name} is damaged ({error}); fetch it again") from None
    if image.mode == "1":
        return values.view(np.uint8).clip(0, 1)
    if values.ndim == 2:
        factors = (factor for mode, factor in GREY_FACTORS.items() if f"'{mode}" in packing)
        return values // factor if (factor := next(factors, None)) else values
    grey, has_alpha = values[..., 0], image.mode.endswith("A")
    is_grey = (values[..., : values.shape[2] - has_alpha] == grey[..., None]).all()
    if not is_grey or (has_alpha and np.ptp(values[..., -1])) or ";16" in packing:
        raise ScanError(
            f"{name} is in colour or partly transparent, so its labels are not known; save it "
            "with a palette, or with each label as a grey value"
        )
    return grey
