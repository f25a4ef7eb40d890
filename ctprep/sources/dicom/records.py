"""What is kept of a DICOM header. It holds digests, and never a name, an id or a UID."""

from typing import NamedTuple

LOCALIZER = "localizers and odd-sized images"


class SharedTags(NamedTuple):
    """What the slices of a series mostly share, so one object serves many."""

    series: str
    study: str
    patient: str
    has_birth_date: bool
    number: int | None
    kernel: str
    thickness: float | None
    image_type: str
    body_part: str
    rows: int
    columns: int
    orientation: tuple[float, ...] | None  # the direction along a row, then down a column
    spacing: tuple[float, ...]  # between rows, between columns
    syntax: str
    frames: int
    enhanced: bool  # whether each frame has a position of its own
    bits_allocated: int
    bits_stored: int
    signed: bool
    slope: float
    intercept: float | None
    padding: tuple[int, ...] | None


class Header(NamedTuple):
    """One slice: a file, or a frame of one."""

    tags: SharedTags
    position: tuple[float, ...] | None
    frame: int
    offset: int  # of the pixel data element in the file
    instance: str
    instance_number: int
    phase: tuple[int, ...]  # temporal position and acquisition number
