"""The `tumorbench` command."""

import json
import re
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import tumorbench
from tumorbench.cli import output, preparing
from tumorbench.cli.viewing import Series, view
from tumorbench.engine.failures import explain, is_lack_of_memory
from tumorbench.errors import InputError, refuse

app = typer.Typer(
    help="Experiments on brain-tumour MRI: from a folder of scans to a paper's tables. For research use only.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Data = Annotated[Path, typer.Argument(help="The dataset's folder, or a table that lists its cases.")]
Out = Annotated[Path, typer.Option(help="The folder to write to.")]
DatasetName = Annotated[
    str | None,
    typer.Option("--dataset", help="A description: a shipped name or a YAML file. Recognised if left out."),
]
Results = Annotated[Path, typer.Argument(help="A results folder, or the name of a study under results/.")]
SiteFile = Annotated[Path | None, typer.Option(help="A site file, which describes a SLURM cluster.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting of the study.")
]


@app.command()
def run(
    study: Annotated[str, typer.Argument(help="A shipped study's name, or a YAML file.")],
    data: Annotated[
        list[str] | None,
        typer.Option(metavar="[ROLE=]DIR", help="The data; with a role, a further cohort. Several are combined."),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The results folder. Default: results/STUDY.")] = None,
    store: Annotated[Path | None, typer.Option(help="A cache to share among studies. Default: OUT/.store.")] = None,
    settings: Overrides = None,
    budget: Annotated[str | None, typer.Option(help="Wall time for the whole study, such as 30m or 12h.")] = None,
    dataset: DatasetName = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the steps, with their time and disk.")] = False,
    site: SiteFile = None,
    retrain: Annotated[
        bool, typer.Option("--retrain", help="Train again what older code trained, or else everything.")
    ] = False,
) -> None:
    """Run a study. Run again, it does only what is missing."""
    roots = _roles(data or [])
    main_data = roots.pop("", None)
    options: dict[str, Any] = {
        "out": out,
        "store": store,
        "settings": settings or (),
        "budget": budget,
        "dataset": dataset,
        "site": site,
        "retrain": retrain,
    }
    if dry_run:
        print(output.describe_steps(tumorbench.dry_run(study, main_data, cohorts=roots, **options)))
        return
    try:
        results = tumorbench.run(study, main_data, cohorts=roots, **options)
    except KeyboardInterrupt:
        print("Stopped. Run the same command again to resume.", file=sys.stderr)
        raise typer.Exit(130) from None
    if site and tumorbench.status(results)["state"] != "finished":
        print(f"Follow it with: tumorbench status {shlex.quote(str(results))}")
    else:
        output.show_results(results)


def _roles(entries: list[str]) -> dict[str, list[Path]]:
    roots: dict[str, list[Path]] = {}
    for entry in entries:
        named = None if Path(entry).exists() else re.fullmatch(r"([\w-]+)=(.+)", entry)
        role, folder = named.groups() if named else ("", entry)
        roots.setdefault(role, []).append(Path(folder))
    return roots


@app.command()
def check(data: Data, dataset: DatasetName = None, as_json: Json = False) -> None:
    """Say what was found in a dataset, and every problem at once."""
    found = tumorbench.check(data, dataset)
    print(json.dumps(found, indent=1) if as_json else output.describe_check(found))
    if found["problems"]:
        raise InputError(*found["problems"])


@app.command()
def plan(
    data: Data,
    dataset: DatasetName = None,
    gpu_memory: Annotated[float, typer.Option(help="The GPU memory to plan for, in GB.")] = 8,
    as_json: Json = False,
) -> None:
    """Print the fingerprint and the plans. The JSON is in nnU-Net's plans format."""
    plans = tumorbench.plan(data, dataset, gpu_memory)
    print(json.dumps(plans, indent=1) if as_json else output.describe_plans(plans))


@app.command()
def preprocess(
    data: Data,
    out: Annotated[Path, typer.Option(help="The results folder that `run` will be given.")],
    study: Annotated[str, typer.Option(help="The study to prepare for.")] = "baseline",
    settings: Overrides = None,
    dataset: DatasetName = None,
) -> None:
    """Do the first steps of `run` alone, which need no GPU."""
    print(f"Store: {tumorbench.preprocess(data, out, study=study, settings=settings or (), dataset=dataset)}")


app.command()(preparing.prepare)


@app.command()
def tissues(
    t1: Annotated[Path, typer.Argument(help="A skull-stripped T1 scan.")],
    out: Out,
    bias: Annotated[bool, typer.Option(help="Correct the bias field.")] = True,
) -> None:
    """Write CSF, grey- and white-matter maps, named as FSL FAST names them."""
    print(*tumorbench.tissues(t1, out, bias), sep="\n")


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(help="A folder such as results/NAME/models/ARM, or a model of nnU-Net v2.")],
    scans: Annotated[Path, typer.Argument(metavar="INPUT", help="A case's folder, a DICOM series or a dataset.")],
    out: Out,
    exact: Annotated[bool, typer.Option("--exact", help="Use nnU-Net's sliding window with all flips.")] = False,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Also write confidence and uncertainty maps.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Predict scans unlike the training data too.")] = False,
    prompts: Annotated[
        Path | None, typer.Option(help="A table of boxes and clicks. They replace a detector's.")
    ] = None,
    boxes: Annotated[bool, typer.Option("--boxes", help="Also write each slice's boxes as YOLO text files.")] = False,
    dataset: DatasetName = None,
    series: Series = None,
    rtstruct: Annotated[bool, typer.Option("--rtstruct", help="For a DICOM series, also write an RTSTRUCT.")] = False,
    key: Annotated[
        Path | None, typer.Option(help="For --rtstruct on prepared cases: their key, if it has moved.")
    ] = None,
) -> None:
    """Segment scans. Each mask has the grid and header of its scan."""
    written = tumorbench.predict(
        model,
        scans,
        out,
        exact=exact,
        probabilities=probabilities,
        series=series or (),
        rtstruct=rtstruct,
        key=key,
        dataset=dataset,
        force=force,
        prompts=prompts,
        boxes=boxes,
    )
    print(written[0] if len(written) == 1 else f"{len(written)} predictions in {out}")


@app.command()
def export(
    model: Annotated[Path, typer.Argument(help="A U-Net's folder, such as results/NAME/models/ARM.")],
    out: Out,
    to: Annotated[str, typer.Option(help="The program to write for.")] = "nnunet",
) -> None:
    """Write a model as a folder that stock nnU-Net predicts with."""
    print(f"Exported. For the input files and the command, see {tumorbench.export(model, out, to=to) / 'README.md'}")


@app.command()
def score(
    predictions: Annotated[Path, typer.Argument(help="A mask, or a folder of them.")],
    reference: Annotated[Path, typer.Argument(help="A mask, a folder of them, or a dataset.")],
    out: Annotated[Path | None, typer.Option(help="The CSV file to write.")] = None,
    dataset: DatasetName = None,
    protocol: Annotated[
        str, typer.Option(help="brats2020, brats2023, brats2023-met and so on, or surface.")
    ] = "brats2020",
    metric: Annotated[list[str] | None, typer.Option(help="A further one, such as nsd or lesion_f1.")] = None,
) -> None:
    """Score masks, region by region, under a named protocol."""
    print(
        output.describe_scores(
            tumorbench.score(predictions, reference, out, dataset=dataset, protocol=protocol, metrics=metric or ())
        )
    )


@app.command()
def compare(
    first: Annotated[Path, typer.Argument(metavar="A.csv")],
    second: Annotated[Path, typer.Argument(metavar="B.csv")],
    margin: Annotated[
        list[str] | None, typer.Option(metavar="METRIC=SIZE", help="For equivalence, such as dice=0.02.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Paired statistics on two score files. Differences are A minus B."""
    margins: dict[str, Any] = dict(entry.partition("=")[::2] for entry in margin or ())
    rows = tumorbench.compare(first, second, margins)
    records = rows.astype(object).where(rows.notna(), None).to_dict("records")
    print(
        json.dumps(records, indent=1)
        if as_json
        else output.describe_comparison(f"A is {first}, and B is {second}.", rows)
    )


@app.command()
def report(results: Annotated[Path, typer.Argument(help="A results folder.")]) -> None:
    """Write the tables, figures and report again from stored scores."""
    output.show_results(tumorbench.report(results).parent)


@app.command()
def status(
    results: Results,
    every: Annotated[bool, typer.Option("--all", help="List every step.")] = False,
    as_json: Json = False,
) -> None:
    """Say how far a run has come, how long it has left, and why a step failed."""
    found = tumorbench.status(results)
    print(json.dumps(found, indent=1) if as_json else output.describe_status(found, every))


@app.command()
def logs(
    results: Results,
    step: Annotated[str | None, typer.Argument(help="A part of a step's label, or a job's number.")] = None,
    lines: Annotated[int, typer.Option(min=1, help="How many of each log.")] = 30,
) -> None:
    """Print logs: by default of the steps that failed, or else of those that run."""
    found = tumorbench.logs(results, step, lines)
    print("\n\n".join(f"== {title}\n{text}" for title, text in found.items()) or "No log has been written yet.")


@app.command()
def cancel(results: Results) -> None:
    """Stop a run's jobs. They save their work, and `run` resumes it."""
    count = tumorbench.cancel(results)
    print(f"Stopped {count} job{'s' * (count > 1)}. Run the study again to resume." if count else "Nothing is running.")


@app.command()
def clean(
    results: Results, dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say how much.")] = False
) -> None:
    """Free the caches and the steps that no result needs."""
    from tumorbench.engine.progress import size

    print(f"{'Would free' if dry_run else 'Freed'} {size(tumorbench.clean(results, dry_run))}.")


@app.command()
def doctor(site: SiteFile = None) -> None:
    """Check that torch suits this machine's GPUs, or a site's."""
    found = tumorbench.doctor(site)
    print("\n".join(f"{name:12}{fact}" for name, fact in found["facts"].items()))
    refuse(found["problems"])
    print("No problems.")


app.command()(view)


def main() -> None:
    try:
        app()
    except Exception as error:
        if not (isinstance(error, InputError | OSError) or is_lack_of_memory(error)):
            raise
        _fail(explain(error))


def _fail(message: str) -> None:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(2)
