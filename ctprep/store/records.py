"""What a store records beside the pixels. A new field needs a new format: see `migrations`."""

from dataclasses import dataclass, field
from typing import Any

from ctprep.params import Params


@dataclass(frozen=True)
class Root:
    """The settings of a whole store."""

    params: Params
    anonymous: bool = False


@dataclass(frozen=True)
class Entry:
    """A scan's row in the index. It also stands in the scan's own metadata."""

    id: str
    fingerprint: str  # of the source files' names, sizes and times
    slices: int
    shape: list[int]  # the usual rows and columns of a source slice
    window: list[int]
    area_share: float  # of the scan's lung area, inside the window
    image_pixels: int  # these three are summed over all source slices
    box_pixels: int
    shares_removed: float
    params: str = ""  # digest of the parameters that it was cropped with
    content: str = ""  # digest of the stored pixels
    signature: str = ""  # `thumbnails.signature`, for finding duplicates
    stored_shape: list[int] | None = None  # (z, y, x), where it is a true volume
    annotations: str = ""  # fingerprint of its masks and points
    masks: dict[str, dict[str, Any]] = field(
        default_factory=dict
    )  # dtype, voxels, millilitres, cut
    sizes: dict[str, int] = field(default_factory=dict)  # bytes of each compressed array, by folder
    hu_offset: int | None = None  # these two are None where the pixels do not depend on the option
    orientation: str | None = None
    flags: dict[str, str] = field(default_factory=dict)  # kind to detail
    lung_cut: float = 0.0  # the share that `box-cuts-lung` and `shape-cuts-lung` state together
    # The rest follows from the recipe, and can change without cropping again.
    source: str = ""  # the SOURCE that it was found in
    path: str = ""  # where it lies below that SOURCE
    label: str | None = None
    label_column: str | None = None  # its simplified header; "" for folders, None if unknown
    split: str | None = None
    patient: str | None = None
    columns: dict[str, str] = field(default_factory=dict)  # its row of the label table
    series: str | None = None  # these two are digests from DICOM headers
    header_patient: str | None = None
    patient_links: list[str] = field(default_factory=list)  # other keys of the same person
    retired: str | None = None  # why it has left the statistics and training

    @property
    def kept(self) -> int:
        return self.window[1] - self.window[0]

    @property
    def mask_figures(self) -> list[list[Any]]:
        """Each mask's name, voxels, millilitres and share cut off, in the order of the names."""
        masks = sorted(self.masks.items())
        return [[name, mask["voxels"], mask["millilitres"], mask["cut"]] for name, mask in masks]


@dataclass(frozen=True)
class Details:
    """The per-slice part of a scan's metadata. The index leaves it out."""

    boxes: list[list[int]]
    areas: list[int]
    shapes: list[list[int]]
    files: list[str]
    skipped: list[str]
    geometry: dict[str, Any] | None  # `Geometry`, as lists
    preview: dict[str, Any]  # one whole source slice: its number, and a JPEG in base64
    checksums: list[int] = field(default_factory=list)  # of the kept slices
    thumbnail_checksums: list[int] = field(default_factory=list)
    mask_checksums: dict[str, list[int]] = field(default_factory=dict)
    lengths: dict[str, list[int]] = field(default_factory=dict)  # of compressed chunks, by folder
    grid: dict[str, Any] | None = None  # `Grid.record`
    file_grid: dict[str, Any] | None = None  # `FileGrid`; format 1 did not record it
    points: list[list[Any]] = field(default_factory=list)  # each one's position and columns
    projections: str | None = None  # `thumbnails.projections`, as a JPEG in base64

    def all_checksums(self) -> list[list[int]]:
        """In the order of `layout.shards`."""
        of_masks = (self.mask_checksums[name] for name in sorted(self.mask_checksums))
        return [self.checksums, self.thumbnail_checksums, *of_masks]
