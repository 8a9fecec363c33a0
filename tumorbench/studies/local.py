"""Doing a study's steps on this machine, and saying beforehand what that will take."""

import math
import shutil
import sys
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tumorbench.engine.failures import DISK_FULL
from tumorbench.engine.gpus import gpu_ids
from tumorbench.engine.parallel import map_threads
from tumorbench.engine.progress import duration, say, size
from tumorbench.engine.runner import Runner, missing_steps
from tumorbench.engine.step import Step, in_order
from tumorbench.engine.stopping import stop_on_signals
from tumorbench.engine.workers import NO_GPU, Workers
from tumorbench.errors import InputError, refuse
from tumorbench.methods.contract import Recipe
from tumorbench.methods.stepped import SteppedRecipe
from tumorbench.studies.recipes import check_own_code
from tumorbench.studies.run import Plan, Run
from tumorbench.studies.snapshot import import_path, snapshot
from tumorbench.studies.study_file import CV
from tumorbench.studies.work import Work

# A step this long gets a process of its own even where it runs alone, so that the run outlives its death.
LONG_SECONDS = 1200
_ANNOUNCED = ("spacing (mm)", "patch", "batch", "features", "steps", "optimizer", "flips")


class PlannedStep(NamedTuple):
    label: str
    cached: bool
    seconds: float  # these two are rough, and 0 where it is cached
    bytes: float


def dry_run(run: Run) -> list[PlannedStep]:
    if run.request.site and run.needs_timing():
        raise InputError("--dry-run: on a cluster, a job settles the budget. Leave out --budget to see the steps.")
    plan = run.plan(run.settle_budget())
    missing, forecast = plan.missing(), run.forecaster(plan.graph)
    check_inputs(run, plan, missing)
    announce(run, plan, missing)
    planned = {step.key: PlannedStep(step.label, False, *forecast(step)) for step in missing}
    steps = in_order([*plan.graph.preparation, *plan.graph.results])
    cached = {s.key for s in steps if s.key in run.record.copies or run.store.has(s)}
    return [
        planned.get(s.key) or PlannedStep(s.label, True, 0, 0) for s in steps if s.key in planned or s.key in cached
    ]


def prepare(run: Run) -> None:
    graph = run.plan(None).graph
    runner = Runner(run.store, run.folder.journal, Work(graph))
    with stop_on_signals():
        runner.in_turn(missing_steps(graph.preparation, run.store))
    refuse_failures(runner.failures)


def complete(run: Run) -> None:
    with stop_on_signals(), run.folder.held(sign=True):
        if jobs := run.folder.queue.live():
            raise InputError(f"{run.request.out}: has {len(jobs)} jobs on the cluster. Wait for them, or cancel them.")
        run.reread()
        if run.needs_timing():
            _check_gpus(run)
            check_own_code(run.study, ())
        plan = run.plan(run.settle_budget())
        if nothing_to_do(run, plan):
            return
        missing = plan.missing()
        check_inputs(run, plan, missing)
        if any(isinstance(recipe, SteppedRecipe) for recipe in recipes_at_work(plan, missing)):
            _check_gpus(run)
        announce(run, plan, missing)
        run.restore()
        forecast = run.forecaster(plan.graph)
        apart = any(s.gpus and (len(gpu_ids()) > 1 or forecast(s).seconds > LONG_SECONDS) for s in missing)
        code = snapshot(run.folder.working / "code", run.own_code, run.request.description) if apart else None
        path = run.folder.place_order(order := run.order(plan, missing, code))
        for step in missing:
            run.folder.journal.forget(step.key)
        failures = execute(run, plan, missing, (code, path) if code else None)
        publish(run, plan, order, failures)
        refuse_failures(failures, run.request.out)
        say(f"Finished in {duration(time.monotonic() - run.began)}.")


def nothing_to_do(run: Run, plan: Plan) -> bool:
    if not run.up_to_date(plan):
        return False
    if run.folder.order().get("key", plan.key) != plan.key:  # a change that was tried and taken back
        run.folder.withdraw_order()
    say("Nothing to do: the results are up to date.")
    return True


def check_inputs(run: Run, plan: Plan, steps: Sequence[Step]) -> None:
    """What is too slow to check on every run, for the steps that are about to use it."""
    check_own_code(run.study, recipes_at_work(plan, steps))
    problems = []
    for step in steps:
        recipe = plan.graph.recipes.get(arm := step.inputs.get("arm", ""))
        if recipe and step.kind == "predict" and (not recipe.portable or (recipe.prompting and recipe.prompting.file)):
            cases = run.data[arm].cases(step.inputs["cohort"], list(step.inputs["models"]))
            problems += [text for found in map_threads(recipe.problems, cases) for text in found]
    refuse(problems)


def recipes_at_work(plan: Plan, steps: Sequence[Step]) -> list[Recipe]:
    return [plan.graph.recipes[arm] for arm in dict.fromkeys(step.inputs["arm"] for step in steps if step.gpus)]


def _check_gpus(run: Run) -> None:
    from tumorbench.inference.device import name_unlisted_gpus, require_usable_gpus

    name_unlisted_gpus()
    require_usable_gpus()
    if (wanted := run.study.file.gpus_per_job) > max(len(gpu_ids()), 1):
        raise InputError(f"gpus_per_job is {wanted}, but this run may use {len(gpu_ids())} GPUs. Lower it.")


def execute(run: Run, plan: Plan, steps: Sequence[Step], apart: tuple[Path, Path] | None) -> dict[Step, str]:
    """Returns the failures. With `apart`, a snapshot and an order, each network runs in a process of its own."""
    runner = Runner(run.store, run.folder.journal, Work(plan.graph))
    if apart is None:
        runner.in_turn(steps)
        return runner.failures
    if "torch" in sys.modules:
        from tumorbench.inference.device import release_memory

        release_memory()
    (code, order), gpus = apart, gpu_ids() or [NO_GPU]
    command = [sys.executable, "-P", "-u", "-m", "tumorbench.studies.worker", str(order)]
    runner.side_by_side(steps, gpus, Workers(command, {"PYTHONPATH": import_path(code)}, run.folder.journal, gpus))
    return runner.failures


def publish(run: Run, plan: Plan, order: Mapping[str, Any], failures: Mapping[Step, str]) -> None:
    from tumorbench.studies.results import Publisher  # pandas and matplotlib are slow to import

    if DISK_FULL not in failures.values():
        Publisher(plan.graph, run.request.out, {step.key: cause for step, cause in failures.items()}).publish(order)


def refuse_failures(failures: Mapping[Step, str], out: Path | None = None) -> None:
    labels = defaultdict(list)
    for step, cause in failures.items():
        labels[cause].append(step.label)
    more = f" For more, see: tumorbench logs {out}" if out else ""
    refuse(
        [
            first + f" (and {len(others)} more steps)" * bool(others) + f": {cause}" + more * (number == len(labels))
            for number, (cause, (first, *others)) in enumerate(labels.items(), 1)
        ]
    )


def announce(run: Run, plan: Plan, missing: Sequence[Step]) -> None:
    if not (fits := [step for step in missing if step.kind == "fit" and step.gpus]):
        return
    cohorts = (f"{len(c.cases)} {'training' if name == CV else name} cases" for name, c in run.main.cohorts.items())
    say(f"{run.main.dataset.description.title}: {', '.join(cohorts)}.")
    first = plan.graph.recipes[fits[0].inputs["arm"]].summary()
    say("; ".join(f"{name} {first[name]}" for name in _ANNOUNCED if name in first) + ".")
    forecast, site = run.forecaster(plan.graph), run.request.site
    seconds, disk = map(math.fsum, zip(*map(forecast, missing), strict=True))
    gpus, text = len(gpu_ids()), f"Networks to train: {len(fits):,}"
    if site:
        text += f", for roughly {duration(seconds)} of {'a V100' if site.gpus else 'a job'} in all"
    else:
        text += f", on {gpus} GPU{'s' * (gpus > 1)}" if gpus else f", on the CPU ({forecast.cores} cores)"
        seconds /= max(min(gpus // fits[0].gpus, len(fits)), 1)
        text += "" if plan.budget else f", in roughly {duration(seconds)}{' at the speed of V100s' * bool(gpus)}"
    hint = " To fit a shorter time, add a budget such as --budget 1h." * (seconds > 3600 and not plan.budget)
    say(f"{text}. Disk: about {size(disk)}.{hint}")
    existing = next(folder for folder in (run.request.store, *run.request.store.parents) if folder.exists())
    if disk > (free := shutil.disk_usage(existing).free):
        say(f"Only {size(free)} are free in {existing}. If that runs out, the run stops and can resume.")
