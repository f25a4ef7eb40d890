"""Digests that stand in for identifiers. They are the same in every store, so that a patient can
be recognised from one to the next."""

import hashlib
import re
from functools import lru_cache

from ctprep.support.vocabulary import simplified

DIGEST = re.compile(r"(patient|study)-[0-9a-f]{16}")
PLACEHOLDER = re.compile(
    r"0*|x+|(anon|anonym|anonymous|anonymi[sz]ed|deidentified|unknown|none|null|na|no|removed"
    r"|redacted|default|test|dummy|empty|)(patient)?(id)?0*"
)


def is_placeholder(patient_id: str) -> bool:
    return bool(PLACEHOLDER.fullmatch(simplified(patient_id)))


def uid_digest(uid: str) -> str:
    """Quick, for values that are too many to try."""
    return hashlib.blake2b(ascii(uid).encode(), digest_size=8).hexdigest()


@lru_cache(maxsize=4096)
def slow_digest(*parts: str) -> str:
    """For values that could be tried one by one: each try takes 16 MB and some 40 ms."""
    text = ascii(parts).encode()
    return hashlib.scrypt(text, salt=b"ctprep", n=2**14, r=8, p=1, dklen=8).hex()


def patient_digest(patient_id: str, birth_date: str, study: str) -> str:
    """`study` is a digest already. It stands in where the id names nobody."""
    if is_placeholder(patient_id):
        return f"study-{study}"
    return f"patient-{slow_digest(patient_id, birth_date)}"
