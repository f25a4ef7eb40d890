"""The masks at a path: volume files and stacks of pictures, on disk or in a zip."""

import os
from typing import NamedTuple

from ctprep.errors import CtprepError
from ctprep.sources import images
from ctprep.sources.images import Pictures
from ctprep.sources.listing import FolderFiles, list_source
from ctprep.sources.scan import SourceScan, Unreadable, fingerprint
from ctprep.sources.stacks import find_stacks
from ctprep.sources.volumes.files import DETACHED_SUFFIXES, SUFFIXES, Located, VolumeFiles


class MaskFile(NamedTuple):
    path: str  # below the folder or zip that was listed
    location: str  # its absolute path, which may lead into a zip
    content: VolumeFiles | Pictures
    fingerprint: str
    problem: str | None = None


def location_of(root: str, path: str) -> str:
    """The absolute path of what was listed as `path` in `root`."""
    is_plain_file = not root.lower().endswith(".zip") and os.path.isfile(root)
    return root if is_plain_file or not path else f"{root}/{path}"


def is_within(location: str, folder: str) -> bool:
    return f"{location}/".startswith(f"{folder.rstrip('/')}/")


def on_disk(location: str) -> str | None:
    """`location`, or the zip that it leads into. None where neither exists."""
    if os.path.exists(location):
        return location
    end = location.lower().find(".zip/")
    return location[: end + 4] if end >= 0 and os.path.isfile(location[: end + 4]) else None


def list_masks(location: str, *, single_images: bool = False) -> list[MaskFile]:
    """No header is read yet, so this finds scans too. It is empty where `location` is missing."""
    if (root := on_disk(location)) is None:
        return []
    listed: dict[str, Located] = {}
    pictures = []
    for each in list_source(root):
        if isinstance(each, Unreadable):
            raise CtprepError(f"the masks in {location_of(root, each.path)}: {each.cause}")
        if isinstance(each, FolderFiles):
            listed |= {each.folder.below(file.name): (each.folder, file) for file in each.files}
            if files := [f for f in each.files if f.name.lower().endswith(images.SUFFIXES)]:
                pictures.append(Pictures.of(each.folder, files))
    found = []
    for path, (folder, file) in listed.items():
        if path.lower().endswith(SUFFIXES):
            volume = VolumeFiles(folder, file)
            if path.lower().endswith(DETACHED_SUFFIXES):
                volume = volume.with_data_file(listed.get)
            found.append(MaskFile(path, location_of(root, path), volume, fingerprint(volume.files)))
    # Pictures that lie beside or above volume files are previews.
    above = {""} | {f.path[:end] for f in found for end, c in enumerate(f.path) if c == "/"}
    pictures = [each for each in pictures if not (found and each.folder.path in above)]
    for stack in find_stacks(root, pictures, None, single_images):
        if isinstance(stack, SourceScan) and isinstance(stack.reader, Pictures):
            where = location_of(root, stack.path)
            problem = stack.problem and (
                f"the pictures in {where} are not one stack; give each scan's mask a folder of its "
                "own, with one numbered picture for each slice"
            )
            found.append(MaskFile(stack.path, where, stack.reader, stack.fingerprint, problem))
    return [file for file in found if is_within(file.location, location)]
