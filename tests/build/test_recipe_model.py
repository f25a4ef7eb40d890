"""Any sequence of runs ends where a plain model of the rules says that it should."""

import os
import shutil
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

from helpers import all_text, failing_writes, table, write_stack
from hypothesis import settings, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule
from people import dicom, groups, pixels

import ctprep
from ctprep.quality.report import write_report

PEOPLE = range(8)  # the last three are DICOM, and the last two are one patient
SOURCES = ["Ward_jan", "Ward_feb"]
LABELS = {"covid": "positive", "non-covid": "negative"}
people, sources, folders = (st.sampled_from([*each]) for each in (PEOPLE, SOURCES, LABELS))
rows = st.tuples(
    st.sampled_from(["train", "test", ""]), st.sampled_from(["Mr_X", "mr_x", "Mr_Y", ""])
)


def name_of(person):
    return f"Name_{person}"


def source_of(person):
    return SOURCES[person % 2]


@dataclass(frozen=True)
class Source:
    """What the store should know of one source."""

    scans: dict = field(default_factory=dict)  # person to class folder
    rows: dict = field(default_factory=dict)  # person to split and patient
    excluded: frozenset = frozenset()


class Runs(RuleBasedStateMachine):
    @initialize(anonymous=st.booleans())
    def start(self, anonymous):
        self.home = os.getcwd()
        os.chdir(tempfile.mkdtemp(dir=self.home))
        self.anonymous, self.k, self.disk, self.model = anonymous, 1, {}, {}
        for person in (0, 1):
            self.add(person, "covid")

    def teardown(self):
        if hasattr(self, "home"):
            os.chdir(self.home)

    def path(self, person):
        return Path(source_of(person), self.disk[person], name_of(person))

    @rule(person=people, folder=folders)
    def add(self, person, folder):
        """It is saved again, with new times, if it is there already."""
        self.disk.setdefault(person, folder)
        if person < 5:
            write_stack(self.path(person), pixels(person))
        else:
            born = "" if person == 7 else "19570314"
            dicom(self.path(person), person, f"Mr_{min(person, 6)}", PatientBirthDate=born)

    @rule(person=people, folder=folders)
    def move(self, person, folder):
        if person in self.disk:
            old, self.disk[person] = self.path(person), folder
            self.path(person).parent.mkdir(exist_ok=True)
            old.rename(self.path(person))

    @rule(person=st.sampled_from(PEOPLE[2:]))
    def remove(self, person):
        if person in self.disk:
            shutil.rmtree(self.path(person))
            del self.disk[person]

    @rule(
        named=st.sets(sources),
        labels=st.none() | st.dictionaries(people, rows),
        excluded=st.none() | st.frozensets(st.sampled_from(PEOPLE[2:]), max_size=3),
        overwrite=st.sampled_from([False, False, False, True]),
        killed_at=st.none() | st.integers(0, 30),
    )
    def crop(self, named, labels, excluded, overwrite, killed_at):
        read = sorted(named or self.model)
        if not read:
            return
        self.k += overwrite
        options = {"k": self.k, "size": 8, "jobs": 1, "anonymous_ids": self.anonymous}
        present = {person for person in self.disk if source_of(person) in read}
        if labels is not None:
            labels = {0: ("", ""), 1: ("", "")} | labels  # so that some row matches
            lines = (f"{name_of(person)},{','.join(row)}" for person, row in labels.items())
            options["labels"] = table("Name_labels.csv", "scan,split,patient", *lines)
        if excluded is not None:
            excluded = excluded if excluded & present else frozenset()
            options["exclude"] = table("Name_out.csv", "scan", *map(name_of, excluded))
        if killed_at is not None:
            with failing_writes(killed_at):
                ctprep.crop(sorted(named) or None, overwrite=overwrite, **options)
        assert not ctprep.crop(sorted(named) or None, overwrite=overwrite, **options).failures

        for source in read:
            known = self.model.get(source, Source())
            self.model[source] = replace(
                known,
                scans={p: folder for p, folder in self.disk.items() if source_of(p) == source},
                rows=known.rows if labels is None else labels,
                excluded=known.excluded if excluded is None else excluded,
            )
        if overwrite:
            self.model = {source: self.model[source] for source in read}
        self.check()

    def check(self):
        expected, patients = {}, {}
        for known in self.model.values():
            for person in known.scans.keys() - known.excluded:
                split, patient = known.rows.get(person, ("", ""))
                expected[person] = (LABELS[known.scans[person]], split or None)
                patients[person] = patient.upper() or (min(person, 6) if person > 4 else None)
        # A header joins a scan that no table names to its patient's other scans.
        if {6, 7} <= patients.keys() and 6 in (patients[6], patients[7]):
            named = {patients[6], patients[7]}
            patients = {p: 6 if name in named else name for p, name in patients.items()}
        joined = [
            [p for p in sorted(patients) if patients[p] == n] for n in {*patients.values()} - {None}
        ]

        store = ctprep.open()
        person_of = {scan.id: self.recognise(scan) for scan in store}
        assert len(store) == len(expected)
        assert {person_of[scan.id]: (scan.label, scan.split) for scan in store} == expected
        found = sorted(sorted(map(person_of.get, group)) for group in groups())
        assert found == sorted(group for group in joined if len(group) > 1)
        if self.anonymous:
            self.assert_holds_no_name("data.zarr")

    def recognise(self, scan):
        """By its pixels, so that no label can pass for right on another's scan."""
        is_bright = scan.thumbnails() > 127
        return max(PEOPLE, key=lambda person: (is_bright == (pixels(person) > 127)).mean())

    def assert_holds_no_name(self, folder):
        text = all_text(folder).lower()
        assert not any(word in text for word in (b"name_", b"ward_", b"mr_", os.getcwdb().lower()))

    @precondition(lambda self: self.anonymous and self.model and not os.path.exists("report"))
    @rule()
    def report(self):
        write_report(ctprep.open(), "report")
        self.assert_holds_no_name("report")


TestRuns = Runs.TestCase
TestRuns.settings = settings(max_examples=25, stateful_step_count=20)
