"""Step 1, reading: a source's files and their headers. No pixel is decoded."""

from typing import NamedTuple

from ctprep.sources import images, zipped_copies
from ctprep.sources.folder import File, Folder
from ctprep.sources.headers import FileHeader, HeaderCache, read_headers
from ctprep.sources.listing import FolderFiles, list_source
from ctprep.sources.scan import Skipped, Unreadable
from ctprep.support.progress import progress_bar
from ctprep.support.workers import Workers

# Any other name might be DICOM, which often has no suffix or a number for one.
NEVER_OPENED = {
    "other files": ".txt .md .csv .tsv .xlsx .xls .json .xml .html .htm .pdf .doc .docx .py .ipynb",
    "archives that must be unpacked first": ".rar .7z .tar .tgz .tar.gz",
    "volumes that must be converted to NIfTI first": ".npy .npz .h5 .hdr",
}
_SUFFIXES = {reason: tuple(suffixes.split()) for reason, suffixes in NEVER_OPENED.items()}


class Contents(NamedTuple):
    source: str
    pictures: list[images.Pictures]
    headers: list[tuple[Folder, File, FileHeader]]  # of the files that are not pictures
    left_out: list[Skipped | Unreadable]
    cache: HeaderCache


def read_contents(
    source: str, cache: HeaderCache, workers: Workers, store: str | None = None
) -> Contents:
    pictures, others = [], []
    left_out: list[Skipped | Unreadable] = []
    with progress_bar("list", None, "files", show=workers.progress) as bar:
        for listed in list_source(source, store):
            if not isinstance(listed, FolderFiles):
                left_out.append(listed)
                continue
            folder, in_folder = listed.folder, []
            for file in listed.files:
                name = file.name.lower()
                if name.endswith(images.SUFFIXES):
                    in_folder.append(file)
                elif reason := next((r for r, s in _SUFFIXES.items() if name.endswith(s)), None):
                    left_out.append(Skipped(reason, folder.below(file.name)))
                else:
                    others.append((folder, file))
            if in_folder:
                pictures.append(images.Pictures.of(folder, in_folder))
            bar.update(len(listed.files))
    twins = zipped_copies.find_twins(pictures, others)
    verdicts = zipped_copies.compare(twins, cache.files, workers)
    copies = {twin.path: twin for twin in twins if verdicts.get(twin.key) == zipped_copies.SAME}
    left_out += [Skipped("zipped scans that also lie unpacked", path) for path in copies]
    copied = {(twin.zipped, file.name) for twin in copies.values() for file in twin.files}
    pictures = [each for each in pictures if (each.folder, each.names[0]) not in copied]
    others = [(folder, file) for folder, file in others if (folder, file.name) not in copied]

    headers, cache = read_headers(others, cache, workers)
    cache = HeaderCache(cache.files | verdicts)
    parsed = [(*file, header) for file, header in zip(others, headers, strict=True)]
    return Contents(source, pictures, parsed, left_out, cache)
