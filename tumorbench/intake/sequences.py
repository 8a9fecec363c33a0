"""Which sequence a file's name or a series' description means, where that is beyond doubt."""

import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from tumorbench.data.names import name_key

LABELS, BRAIN = "seg", "brainmask"


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])(?:{pattern})(?![a-z])")


_T1 = _words(r"[es]?t1(?!\d)(?:w|wi|n|c|ce|gd|post|pre|se|tse|fse)?|mp ?rage|f?spgr|bravo")
_T2 = _words(r"[es]?t2(?!\d)(?:w|wi|se|tse|fse)?")
_FLAIR = _words(r"(?:t2w?)?flair|t2f|da(?:rk)? ?fl(?:uid)?")
_AFTER = _words(
    r"t1 ?(?:c|ce|gd)|(?:t1)?post(?! ?op)(?:contrast|gad?)?|ce|gd|gad|gado[a-z]*|contrast|km|c ?\+|(?<=\+) ?c"
)
_BEFORE = _words(
    r"t1n|t1pre|pre(?! ?op)(?:contrast|gad?)?|nativ?e?|"
    r"(?:non?|wo|w o|without|before|ohne|vor|pr(?:ae|ä)|avant|sans|sin|senza) ?(?:c|ce|contrast[eo]?|gd|gad[a-z]*|km)"
)
_OTHER = _words(
    r"loc|locali[sz]er|scout|survey|(?<=.)sub(?! \d)|subtraction|mip|map|adc|dwi|dti|swi|swan|perf[a-z]*|"
    r"dsc|dce|bold|tof|mra|t2 ?(?:\*|star|s|gre|ffe|fl2d)|hemo|stir|ciss|fiesta|spine|phase|pve|pveseg"
)
_TIRM = _words("tirm")  # FLAIR or STIR
_BRAIN = _words(r"(?:brain|bet) ?mask")
_LABELS = _words(r"seg|segm|segmentation|dseg|labels?|(?:tumou?r|lesion)? ?mask|gtv|roi|truth")
_TECHNICAL = _words(
    r"(?:pre|post)(?! ?op)(?: ?(?:contrast|gad?|gd))?|"
    r"ax|axial|tra|sag|sagittal|cor|coronal|[23]d|tse|fse|se|(?:acq|ce|rec|run|desc|space) [a-z\d]+"
)


def _spaced(name: str) -> str:
    return re.sub(r"[^\w+*]|_", " ", name_key(name))


def sequence_named(name: str) -> str | None:
    text = _spaced(name)
    t1, t2, flair = _T1.search(text), _T2.search(text), _FLAIR.search(text)
    if _OTHER.search(text) or (t1 and (t2 or flair)):  # a "T1 FLAIR" is no FLAIR
        return None
    if not t1:
        return "flair" if flair else "t2" if t2 and not _TIRM.search(text) else None
    after = _AFTER.search(_BEFORE.sub(" ", re.sub(r"pre ?(contrast|gad|gd)", "pre", text)))
    if after and _BEFORE.search(text):
        return None
    return "t1ce" if after else "t1"


def says_before_contrast(name: str) -> bool:
    return bool(_BEFORE.search(_spaced(name)))


def mask_named(name: str) -> str | None:
    text = _spaced(name)
    return BRAIN if _BRAIN.search(text) else LABELS if _LABELS.search(text) else None


def case_named(name: str) -> str | None:
    """What comes before the sequence in a file's name; None if it names none."""
    text = _spaced(name)
    starts = [found.start() for kind in (_T1, _T2, _FLAIR, _BRAIN, _LABELS) if (found := kind.search(text))]
    return " ".join(_TECHNICAL.sub("", text[: min(starts)]).split()) if starts else None


def chosen_as(names: Iterable[str], choices: Mapping[str, Sequence[str]]) -> list[str]:
    """The choices with a pattern that fits one of a thing's names."""
    keys = [name_key(name) for name in names]
    return [
        choice
        for choice, patterns in choices.items()
        if any(fnmatchcase(key, name_key(pattern).replace("[", "[[]")) for pattern in patterns for key in keys)
    ]
