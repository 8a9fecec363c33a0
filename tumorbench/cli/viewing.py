"""The `view` command."""

from pathlib import Path
from typing import Annotated

import typer

Series = Annotated[
    list[str] | None, typer.Option(metavar="[CHANNEL=]NUMBER", help="The DICOM series, where there are several.")
]


def view(
    scan: Annotated[Path, typer.Argument(help="An image, a DICOM series, a case's folder, a dataset or results.")],
    case: Annotated[str | None, typer.Option(metavar="ID", help="The case of a dataset or of results.")] = None,
    model: Annotated[Path | None, typer.Option(help="A model's folder, to run beside the classical methods.")] = None,
    series: Series = None,
    dataset: Annotated[str | None, typer.Option(help="A description. Recognised if left out.")] = None,
    data: Annotated[Path | None, typer.Option(help="Where a study's scans lie, if they have moved.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Run the model on scans unlike its training data.")] = False,
) -> None:
    """Look at a scan in three planes, outline its lesions, and export them."""
    from tumorbench.viewer.launching import require_window

    require_window()
    from tumorbench.api.delineating import delineate

    work = delineate(scan, case=case, model=model, series=series or (), dataset=dataset, data=data, force=force)
    from tumorbench.viewer.window import show

    show(work)
