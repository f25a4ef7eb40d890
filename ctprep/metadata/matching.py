"""Which scans a row's key names. Only what can mean one thing is matched."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property
from itertools import takewhile
from typing import NamedTuple

from ctprep.identity import id_keys, is_key, normalised, uid_digest
from ctprep.metadata.recipe import RowKey
from ctprep.support.vocabulary import named_folders

ENDING = re.compile(
    r"\.(nii\.gz|nii|mha|mhd|nrrd|nhdr|zip|png|jpe?g|tiff?|bmp)(?=/|#|$)", re.IGNORECASE
)


class Target(NamedTuple):
    """A scan, as far as a table can name it."""

    id: str
    names: tuple[str, ...]  # its id, or a former one; then any anonymous id
    path: str
    source: str
    fields: Mapping[str, str]  # what its path says
    uids: tuple[str, ...] = ()  # digests of its series and study
    patient: str = ""  # the key from its headers
    has_birth_date: bool = False
    slice_names: tuple[str, ...] = ()  # the files of an image stack


class Choice(NamedTuple):
    """One thing that a key could name."""

    targets: list[Target]
    later: list[RowKey]  # what scans that arrive later must match to get the row too
    is_folder: bool = False


Choices = list[Choice]


def _path(text: str) -> str:
    text = text.encode(errors="surrogateescape").decode(errors="replace")  # in an ASCII locale
    parts = unicodedata.normalize("NFC", text).replace("\\", "/").split("/")
    return "/".join(part for part in parts if part not in ("", "."))


def loose(text: str) -> str:
    """A path without letter case, file endings or the kind of slash."""
    return ENDING.sub("", _path(text).casefold())


def row_key(cell: str) -> RowKey:
    parts = loose(cell).split("/")
    ends = tuple("/".join(parts[start:]) for start in range(len(parts)))
    # train/ct_scan_0 is not the ct_scan_0 of a SOURCE called test.
    cut_off = ("/".join(takewhile(named_folders, parts[n::-1])) for n in range(len(parts) - 1))
    above = tuple(tuple(sorted(named_folders(folders))) for folders in cut_off)
    return RowKey(uid_digest(cell), _path(cell), ends, above) if cell else RowKey()


def _folders(path: str) -> list[str]:
    parts = path.split("/") if path else []
    return ["/".join(parts[:end]) for end in range(1, len(parts) + 1)]


class Matcher:
    """`patient_ids` gives the id of each header key. `digest` was applied to the keys to find."""

    def __init__(
        self,
        targets: Sequence[Target],
        patient_ids: Callable[[], Mapping[str, str]] = dict,
        digest: Callable[[str], str] = str,
    ) -> None:
        self.targets, self.patient_ids, self.digest = targets, patient_ids, digest

    def find(self, key: RowKey) -> Choices:
        """A UID; a whole id; the end of an id or of a folder; or a longer path to an id."""
        if targets := self._by_uid.get(key.uid):
            return [Choice(targets, [RowKey(uid=key.uid)])]
        exact, ends, whole = self._by_name
        if key.exact in exact:
            return [self._choice(exact[key.exact].names[0], [exact[key.exact]])]
        if key.ends and (found := ends.get(key.ends[0])):
            choices = [self._choice(name, targets) for name, targets in found.items()]
            # A scan's own name wins over a folder that happens to be called the same.
            return [choice for choice in choices if not choice.is_folder] or choices
        for end, above in zip(key.ends[1:], key.above, strict=True):
            if end in whole:
                return [
                    self._choice(target.names[0], [target])
                    for target in whole[end]
                    if set(above) <= named_folders(target.source.replace("\\", "/"))
                ]
        return []

    def find_slice(self, cell: str) -> Choices:
        """The stacks that hold a file of this name, in the folder that `cell` may give too."""
        folder, _, name = loose(cell).rpartition("/")
        targets = self._by_slice_name.get(name, [])
        if folder and len(targets) > 1:
            named = {t.id for choice in self.find(row_key(folder)) for t in choice.targets}
            targets = [target for target in targets if target.id in named]
        elif folder:
            targets = [t for t in targets if folder.rpartition("/")[2] in loose(t.id).split("/")]
        return [self._choice(target.names[0], [target]) for target in targets]

    @cached_property
    def _by_slice_name(self) -> dict[str, list[Target]]:
        index, loosened = defaultdict(list), cache(loose)
        for target in self.targets:
            for name in target.slice_names:
                index[loosened(name)].append(target)
        return dict(index)

    def _choice(self, name: str, targets: list[Target]) -> Choice:
        if all(name not in (target.names[0], target.path) for target in targets):
            return Choice(targets, [RowKey(folder=name)], is_folder=True)
        # Another series may join a DICOM scan's folder, and only the same patient's gets the row.
        patients = sorted({t.patient for t in targets if t.patient and t.path == name})
        return Choice(targets, [RowKey(folder=name, patient=patient) for patient in patients])

    @cached_property
    def _by_uid(self) -> dict[str, list[Target]]:
        index = defaultdict(list)
        for target in self.targets:
            for uid in set(target.uids):
                index[self.digest(uid)].append(target)
        return dict(index)

    @cached_property
    def _by_name(self) -> tuple[dict[str, Target], dict[str, dict], dict[str, list[Target]]]:
        exact: dict[str, Target] = {}
        ends: dict[str, dict] = defaultdict(lambda: defaultdict(list))
        whole = defaultdict(list)
        for target in self.targets:
            exact |= {self.digest(_path(name)): target for name in target.names}
            for name in {target.names[0], *_folders(target.path)}:
                parts = loose(name).split("/")
                for start in range(len(parts)):
                    ends[self.digest("/".join(parts[start:]))][name].append(target)
            whole[self.digest(loose(target.names[0]))].append(target)
        return exact, dict(ends), dict(whole)

    def patient_id(self, target: Target) -> str:
        """From its headers, or else from --layout. It is empty where neither names a patient."""
        from_header = self.patient_ids().get(target.patient) if target.patient else None
        return from_header or target.fields.get("patient", "")

    @cached_property
    def by_patient_id(self) -> dict[str, list[Target]]:
        index = defaultdict(list)
        for target in self.targets:
            for name in {self.patient_id(target), target.fields.get("patient", "")} - {""}:
                index[normalised(name)].append(target)
        return dict(index)

    def find_patient(self, cell: str) -> Choices:
        targets = self.by_patient_id.get(normalised(cell), [])
        return _people([t for t in targets if self.patient_id(t) == cell] or targets)

    def find_patient_folders(
        self, cells: Sequence[str], targets: Iterable[Target]
    ) -> tuple[list[Choices], tuple[int, ...]]:
        """Folders or files named after patients, and the level of the tree at which they lie.

        A series' folder can have the same number as a patient, but it lies at another level.
        """
        places: dict[str, dict[tuple, list[Target]]] = defaultdict(lambda: defaultdict(list))
        for target in targets:
            for level, folder, name in _levels(target):
                places[name][level, folder].append(target)
        found = [places.get(normalised(loose(cell)), {}) for cell in cells]
        counts = Counter(level for place in found for level in {level for level, _ in place})
        # Patients hold series, so of two levels that both fit, it is the outer one.
        most = max(counts.values(), default=0)
        fitting = [level for level, count in counts.items() if 2 * count > most]
        usual = min(fitting, key=lambda level: (level[0], -counts[level]), default=())

        def choices(cell: str, place: dict[tuple, list[Target]]) -> Choices:
            folders: dict[str, list[Target]] = defaultdict(list)
            for (level, folder), members in place.items():
                if _is_at(level, usual):
                    folders[folder] += members
            exact = [f for f in folders if loose(f).rpartition("/")[2] == loose(cell)]
            return [self._choice(folder, folders[folder]) for folder in exact or folders]

        return [choices(*pair) for pair in zip(cells, found, strict=True)], usual

    def find_later(self, keys: Sequence[RowKey], arrivals: Sequence[Target]) -> list[Choices]:
        """What the keys that a recipe kept name, as far as it concerns newly arrived scans."""
        in_folder, of_patient = defaultdict(list), defaultdict(list)
        for target in arrivals:
            for folder in _folders(target.path):
                in_folder[self.digest(folder)].append(target)
        if levels := {key.level for key in keys if key.patient and not key.folder}:
            names = [self._patient_names(target, levels) for target in arrivals]
            digests = id_keys(name for each in names for name in each if not is_key(name))
            for target, each in zip(arrivals, names, strict=True):
                for patient in {digests.get(name, name) for name in each}:
                    of_patient[patient].append(target)

        def find(key: RowKey) -> Choices:
            if key.folder:
                targets = [t for t in in_folder[key.folder] if key.patient in ("", t.patient)]
                return [Choice(targets, [key])] if targets else []
            return _people(of_patient[key.patient], key) if key.patient else self.find(key)

        return list(map(find, keys))

    def _patient_names(self, target: Target, levels: set[tuple[int, ...]]) -> set[str]:
        """The keys and ids under which a kept row may name this scan's patient."""
        if not (patient_id := normalised(self.patient_id(target))) or any(levels):
            names = {n for at, _, n in _levels(target) if any(_is_at(at, each) for each in levels)}
        else:
            names = set()
        for other in self.by_patient_id.get(patient_id, ()):
            if other is target or not (other.has_birth_date and target.has_birth_date):
                names |= {patient_id, other.patient}
        return names - {""}


def _levels(target: Target) -> list[tuple[tuple[int, int], str, str]]:
    """Each part of a scan's path: its depth and height, its whole path, and its name."""
    folders = _folders(target.path or target.names[0])
    return [
        ((depth, len(folders) - depth), folder, normalised(loose(folder).rpartition("/")[2]))
        for depth, folder in enumerate(folders)
    ]


def _is_at(level: tuple[int, ...], usual: tuple[int, ...]) -> bool:
    return any(found == wanted for found, wanted in zip(level, usual, strict=False))


def _people(targets: list[Target], key: RowKey | None = None) -> Choices:
    """One id with two birth dates is two people. A blank date contradicts none."""
    by_key = defaultdict(list)
    for target in targets:
        by_key[target.patient if target.has_birth_date else ""].append(target)
    groups = [targets] if len(by_key.keys() - {""}) < 2 else by_key.values()
    return [
        Choice(group, [RowKey(patient=p) for p in sorted({_key(t, key) for t in group})])
        for group in groups
        if group
    ]


def _key(target: Target, kept: RowKey | None) -> str:
    """A header's key is the harder to reverse, so it takes the place of one made from an id."""
    if target.patient.startswith("patient-"):
        return target.patient
    return kept.patient if kept else target.fields.get("patient", "")
