"""Who a patient is, and whether two things are the same scan.

A patient's key follows from the patient alone, so it is the same in every run and store. It is a
pseudonym: whoever knows the id and the birth date can compute it.
"""

import hashlib
import os
import re
import unicodedata
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import NamedTuple

from ctprep.support.vocabulary import simplified

KEY = re.compile(r"(patient|study)-[0-9a-f]{16}")
PLACEHOLDER = re.compile(
    r"0*|x+|(anon|anonym|anonymous|anonymi[sz]ed|deidentified|unknown|none|null|na|no|removed"
    r"|redacted|default|test|dummy|empty|)(patient)?(id)?0*"
)
WHOLE_NUMBER = re.compile(r"0*([0-9]+)(?:\.0+)?")
MOST_THREADS = 8  # each holds 16 MB


def is_placeholder(patient_id: str) -> bool:
    return bool(PLACEHOLDER.fullmatch(simplified(patient_id)))


def is_key(patient: str) -> bool:
    return bool(KEY.fullmatch(patient))


def normalised(name: str) -> str:
    """One spelling for `P17` and `p17`, and for `19`, `019` and `19.0`."""
    name = " ".join(unicodedata.normalize("NFKC", name).upper().split())
    number = WHOLE_NUMBER.fullmatch(name)
    return number[1] if number else name


def spelled_once(patient: str) -> str:
    """A key as it is, and a name normalised."""
    return patient if is_key(patient) else normalised(patient)


def uid_digest(uid: str) -> str:
    """A quick digest, for values that are too many to try one by one."""
    return hashlib.blake2b(ascii(uid).encode(), digest_size=8).hexdigest()


@lru_cache(maxsize=4096)
def slow_digest(*parts: str) -> str:
    """For values that could be tried one by one: each try takes 16 MB and some 40 ms."""
    from nacl.hashlib import scrypt  # the same digest as hashlib's, in four fifths of the time

    text = ascii(parts).encode()
    return scrypt(text, salt=b"ctprep", n=2**14, r=8, p=1, dklen=8).hex()


def patient_digest(patient_id: str, birth_date: str, study: str) -> str:
    """The key of a DICOM header. `study`, a digest, stands in where the id names nobody."""
    if is_placeholder(patient_id):
        return f"study-{study}"
    return f"patient-{slow_digest(patient_id, birth_date)}"


def id_keys(patient_ids: Iterable[str]) -> dict[str, str]:
    """The key of each patient who is known by an id alone, with no birth date."""
    ids = list(dict.fromkeys(patient_ids))
    with ThreadPoolExecutor(min(MOST_THREADS, os.cpu_count() or 1)) as pool:
        digests = pool.map(lambda patient_id: slow_digest(patient_id, ""), ids)
        return {i: f"patient-{digest}" for i, digest in zip(ids, digests, strict=True)}


class Marks(NamedTuple):
    """What a scan's files say about it, without being decoded."""

    fingerprint: str  # of their names, sizes and times
    slices: int
    series: str | None = None  # these two come from DICOM headers
    patient: str | None = None


def same_scan(known: Marks, found: Marks, same_pixels: bool | None = None) -> bool | None:
    """Whether `found` is the scan that was `known`. None means that only pixels can tell.

    A name, a place or a slice count is no evidence.
    """
    same_headers = (known.series, known.patient) == (found.series, found.patient)
    names_people = all((marks.patient or "").startswith("patient-") for marks in (known, found))
    same_files = bool(known.fingerprint) and known.fingerprint == found.fingerprint
    if names_people and known.patient != found.patient:
        return same_files and known.series == found.series
    if same_pixels is not None:
        return same_pixels
    return True if same_headers and (same_files or names_people) else None
