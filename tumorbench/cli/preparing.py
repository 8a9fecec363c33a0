"""The `prepare` command."""

from pathlib import Path
from typing import Annotated

import typer

import tumorbench
from tumorbench.errors import InputError


def prepare(
    scans: Annotated[
        Path, typer.Argument(metavar="INPUT", help="DICOM series or image files of one patient or many, or a table.")
    ],
    out: Annotated[Path, typer.Option(help="The folder of the dataset.")],
    sequence: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=PATTERN", help="Which file, series description or series number a sequence is."),
    ] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="NAME=PATTERN", help="Which structures of an RTSTRUCT a label is.")
    ] = None,
    strip: Annotated[str, typer.Option(help="How to strip the skull: builtin, bet, mask or none.")] = "builtin",
    mask: Annotated[Path | None, typer.Option(help="Your own brain mask, for one case.")] = None,
    atlas: Annotated[Path | None, typer.Option(help="An image to register every case to, rigidly.")] = None,
    bias: Annotated[bool, typer.Option(help="Correct the bias field.")] = True,
    key: Annotated[Path | None, typer.Option(help="The key to the pseudonyms. Default: OUT-key.csv.")] = None,
) -> None:
    """Turn a scanner's files into a dataset: registered, at 1 mm, without skull, under pseudonyms."""
    sequences, labels = _patterns("--sequence", sequence), _patterns("--label", label)
    cases = tumorbench.prepare(
        scans, out, sequences=sequences, labels=labels, strip=strip, mask=mask, atlas=atlas, bias=bias, key=key
    )
    print(*cases, sep="\n")


def _patterns(option: str, given: list[str] | None) -> dict[str, list[str]]:
    patterns: dict[str, list[str]] = {}
    for text in given or ():
        name, equals, pattern = text.partition("=")
        if not name or not (pattern or (option == "--label" and not equals)):
            raise InputError(f"{option} {text}: expected NAME=PATTERN, such as t1ce='*post*'.")
        patterns.setdefault(name, []).append(pattern or name)
    return patterns
