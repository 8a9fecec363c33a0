"""Visits from DICOM: each study is one."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from tumorbench.engine.progress import say
from tumorbench.errors import InputError
from tumorbench.imaging.dicom import Series, leniently
from tumorbench.imaging.formats import stem
from tumorbench.imaging.rtstruct import drawn_on, find_rtstructs, read_rtstruct
from tumorbench.intake.sequences import BRAIN, LABELS, chosen_as, mask_named, says_before_contrast, sequence_named
from tumorbench.intake.visit import Intake, Visit

MIN_SLICES = 5
_PERSONAL = ("PatientName", "PatientID", "OtherPatientIDs", "PatientBirthDate", "StudyDate", "AccessionNumber")


def dicom_visits(root: Path, series: Sequence[Series], images: Sequence[Path], intake: Intake) -> list[Visit]:
    """In the order of their dates. `images` are the image files beside them, among which there may be masks."""
    studies = defaultdict(list)
    with leniently():
        for each in sorted(series, key=lambda each: (_text(each, "StudyDate"), _text(each, "StudyTime"))):
            study = _text(each, "StudyInstanceUID") or _text(each, "FrameOfReferenceUID") or str(each.files[0].parent)
            person = _text(each, "PatientID") or _text(each, "PatientName") or study
            if _text(each, "Modality") in ("MR", "") or chosen_as([_description(each)], intake.sequences):
                studies[person, study].append(each)
        # A number means another series in each visit, so among several it settles only those that need it.
        described = {name: [p for p in patterns if not p.isdecimal()] for name, patterns in intake.sequences.items()}
        visits = {}
        for key, members in studies.items():
            visit = _visit(*key, members, described)
            visits[_visit(*key, members, intake.sequences) if visit.problems or len(studies) == 1 else visit] = members
    for path in find_rtstructs(root):
        candidates = drawn_on(path, series)
        for visit, members in visits.items():
            own = [each for each in candidates if each in members]
            used = [each for each in own if each in visit.scans.values()] or own
            # Where it names no series, any in its frame serves whose slices it lies on.
            if len(used) > 1:
                used.sort(key=lambda each: (_misfits(path, each), each is not visit.scans.get("t1ce")))
            visit.structures += [(path, each) for each in used[:1]]
        if not any(path == known for visit in visits for known, _ in visit.structures):
            say("An RTSTRUCT was drawn on none of the MR series, perhaps on a CT, and is left out.")
    # A mask that lies with scans in image files is theirs, unless the folder has DICOM too.
    taken = {path.parent for path in images if not mask_named(stem(path))}
    for path in images:
        if path.parent not in taken or any(each.files[0].is_relative_to(path.parent) for each in series):
            _attach(path, visits)
    return list(visits)


def _misfits(path: Path, series: Series) -> int:
    """The number of structures that do not lie on its slices."""
    unreadable: dict[str, InputError] = {}
    with suppress(InputError):  # reported when the labels are read
        read_rtstruct(path, series, unreadable)
    return len(unreadable)


def _attach(path: Path, visits: dict[Visit, list[Series]]) -> None:
    """A mask belongs to the visit that is nearer to it than any other."""
    if not (role := mask_named(stem(path))):
        return
    for folder in path.parents:
        if near := [v for v, members in visits.items() if any(s.files[0].is_relative_to(folder) for s in members)]:
            break
    for visit in near:
        if len(near) > 1:
            visit.notes.append("a mask file beside several visits is left out. Put it in its own visit's folder.")
        elif visit.brain if role == BRAIN else visit.labels:
            visit.problems.append(f"several files beside it could be its {role}. Keep one.")
        elif role == LABELS:
            visit.labels = path
        else:
            visit.brain = path


def _text(series: Series, keyword: str) -> str:
    return str(series.header.get(keyword) or "").strip()


def _description(series: Series) -> str:
    return (_text(series, "SeriesDescription") or _text(series, "ProtocolName")).replace("'", " ")


def _names(series: Series) -> list[str]:
    return [_description(series), _text(series, "SeriesNumber")]


def _listed(series: Sequence[Series]) -> str:
    return ", ".join(f"series {_text(each, 'SeriesNumber') or '?'} '{_description(each)}'" for each in series)


def _has_agent(series: Series) -> bool:
    agent = _text(series, "ContrastBolusAgent").casefold() not in ("", "no", "none", "n", "0", "-")
    return agent or bool(series.header.get("ContrastBolusAgentSequence"))


def _visit(person: str, study: str, members: list[Series], sequences: Mapping[str, Sequence[str]]) -> Visit:
    personal = {_text(each, keyword) for each in members for keyword in _PERSONAL} - {""}
    parts = {part for each in members for part in re.findall(r"[^\W_]{2,}", _text(each, "PatientName"))}
    keywords = {"patient_id": "PatientID", "patient_name": "PatientName", "date": "StudyDate"}
    identity = {column: _text(members[0], keyword) for column, keyword in keywords.items()}
    visit = Visit(person, study, identity=identity, secrets=[study, *personal, *parts])
    named = [each for each in members if chosen_as(_names(each), sequences)]
    found = defaultdict(list)
    for each in named:
        first, *others = chosen_as(_names(each), sequences)
        found[first].append(each)
        if others:
            visit.problems.append(f"{_listed([each])} fits --sequence {first} and {others[0]}. Narrow the patterns.")
    chosen = set(found)
    for each in (each for each in members if each not in named and len(each.slices) >= MIN_SLICES):
        name = sequence_named(_description(each))
        if name == "t1" and _has_agent(each) and not says_before_contrast(_description(each)):
            name = "t1ce"
        if name and name not in chosen and "LOCALIZER" not in _text(each, "ImageType"):
            found[name].append(each)
    for name, rivals in found.items():
        acquired = [each for each in rivals if "ORIGINAL" in _text(each, "ImageType")]  # and not reformatted
        if len(rivals := acquired or rivals) == 1:
            visit.scans[name] = rivals[0]
        else:
            remedy = f"Choose with --sequence {name}=NUMBER or {name}=DESCRIPTION."
            visit.problems.append(f"its {name} could be any of {_listed(rivals)}. {remedy}")
    if not found:
        visit.problems.append(f"no sequence is recognised in {_listed(members)}. Name them: --sequence t1ce=NUMBER.")
    elif unused := [each for each in members if each not in visit.scans.values()]:
        visit.notes.append(f"left out {_listed(unused)}.")
    return visit
