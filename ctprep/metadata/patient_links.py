"""Keys that differ and yet are one person, such as those of one id with and without a birth date.

No key gives its id away, so they are compared in memory, by reading the ids again.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from ctprep.identity import id_keys, is_key, normalised, spelled_once
from ctprep.metadata.recipe import Recipe
from ctprep.support.groups import Groups


class Patients(NamedTuple):
    dated: set[str]  # keys from headers that have a birth date
    undated: set[str]  # keys from other headers
    named: set[str]  # keys or normalised names, from tables and paths

    def all(self) -> set[str]:
        return self.dated | self.undated | self.named


def patients_in(recipe: Recipe) -> Patients:
    found = Patients(set(), set(), set())
    for _, _, scan in recipe.scans():
        if (key := scan.marks.patient or "").startswith("patient-"):
            (found.dated if scan.has_birth_date else found.undated).add(key)
        for cells in [scan.fields, *(row.cells for rows in scan.rows.values() for row in rows)]:
            if name := cells.get("patient"):
                found.named.add(spelled_once(name))
    return found


def link_patients(
    patients: Patients, new: Collection[str], header_ids: Callable[[], Mapping[str, str]]
) -> list[list[str]]:
    """Groups that involve a `new` key. `header_ids` reads the id behind each header key."""
    by_id_alone = patients.undated | patients.named
    if not new or (not by_id_alone and len(patients.dated) < 2):
        return []
    ids = {name: name for name in patients.named if not is_key(name)}
    if patients.dated or patients.undated:
        ids |= {key: text for key, text in header_ids().items() if text}
    keys_of = defaultdict(set)
    for key, text in ids.items():
        keys_of[normalised(text)].add(key)
    # The rest can be compared only by digesting each id, which is slow.
    unread = {key for key in by_id_alone - ids.keys() if key.startswith("patient-")}
    unread -= patients.dated
    tried = [text for key, text in ids.items() if key in new or not unread.isdisjoint(new)]
    for text, key in id_keys([*tried, *map(normalised, tried)] if unread else []).items():
        if key in unread:
            keys_of[normalised(text)].add(key)
    # One id with two birth dates is two people. Two spellings give two keys whatever the dates are.
    return [
        sorted(keys)
        for keys in keys_of.values()
        if len(keys) > 1 and (keys & by_id_alone or len({ids.get(key) for key in keys}) > 1)
    ]


def joined(links: list[list[str]], present: set[str]) -> list[list[str]]:
    groups = Groups()
    for first, *others in links:
        for other in others:
            groups.join(first, other)
    return groups.of(sorted(present))
