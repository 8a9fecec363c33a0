"""One side of one row, run as `python -m benchmarks.sides WORK NAME [ARGUMENT]`. Each returns its seconds."""

import json
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from benchmarks.inputs import NNUNET_NAME

PATCH = (128, 128, 128)
SMALL_PATCH = (64, 64, 64)  # for training on a CPU, where a full-size step takes a minute
SAMPLES = 80
STEPS = 3


def mean_seconds(work, calls):
    """The first call is not timed."""
    work(0)
    began = time.perf_counter()
    for call in range(1, calls + 1):
        work(call)
    if "torch" in sys.modules and sys.modules["torch"].cuda.is_available():
        sys.modules["torch"].cuda.synchronize()
    return (time.perf_counter() - began) / calls


def command_per_case(work, program, *arguments):
    began = time.perf_counter()
    subprocess.run([Path(sys.executable).with_name(program), *map(str, arguments)], check=True)
    return (time.perf_counter() - began) / len(list(work.glob("data/*_seg.nii.gz")))


def our_preprocessing(work):
    return command_per_case(work, "tumorbench", "preprocess", work / "data", "--out", work / "ours")


def nnunet_preprocessing(work):
    from tumorbench.engine.parallel import thread_count

    workers = ["-np", thread_count(), "-npfp", thread_count()]
    return command_per_case(work, "nnUNetv2_plan_and_preprocess", "-d", 1, "-c", "3d_fullres", *workers)


def our_tissues(work):
    import tumorbench

    return mean_seconds(lambda _: tumorbench.tissues(work / "data/case000_t1.nii.gz", work / "tissues"), 2)


def ants_tissues(work):
    import ants

    def classify(_):
        t1 = ants.image_read(str(work / "data/case000_t1.nii.gz"))
        brain = ants.threshold_image(t1, 1e-6, None)
        maps = ants.atropos(ants.n4_bias_field_correction(t1, brain), brain, i="Kmeans[3]", m="[0.1,1x1x1]", c="[5,0]")
        for number, image in enumerate([maps["segmentation"], *maps["probabilityimages"]]):
            ants.image_write(image, str(work / f"ants_{number}.nii.gz"))

    return mean_seconds(classify, 1)


def our_trainer(work, channels=4, patch=PATCH):
    """At 7 channels, three scans are used twice, and augmented as the stock trainer would augment any channel."""
    from tumorbench.api.running import open_run
    from tumorbench.methods.contract import Fit
    from tumorbench.methods.unet_runtime import make_trainer
    from tumorbench.studies.recipes import resolve_recipes

    run = open_run("baseline", work / "data", out=work / "ours", settings=[f"patch={list(patch)}", "batch=2"])
    recipe = resolve_recipes(run.study, run.data, {})["unet"]
    cases = [run.cache.training_case(case, recipe) for case in run.data.cohorts["cv"].cases]
    cases = [replace(case, channels=(case.channels * 2)[:channels]) for case in cases]
    recipe = recipe.model_copy(update={"channels": (recipe.channels * 2)[:channels]})
    return recipe, make_trainer(recipe, Fit(cases, [], 0, 0, ""))


def nnunet_trainer(work, patch=PATCH):
    import torch
    from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer

    from tumorbench.planning.architecture import fit_architecture
    from tumorbench.planning.nnunet_plans import nnunet_architecture

    folder = work / "preprocessed" / NNUNET_NAME
    plans, dataset = (json.loads((folder / name).read_text()) for name in ("nnUNetPlans.json", "dataset.json"))
    # Both sides get the same patch and network, whatever these few cases would be given.
    architecture = nnunet_architecture(fit_architecture((1, 1, 1), patch)[0])
    plans["configurations"]["3d_fullres"] |= {"patch_size": patch, "batch_size": 2, "architecture": architecture}
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    trainer = nnUNetTrainer(plans | {"continue_training": False}, "3d_fullres", "all", dataset, device)
    trainer.initialize()
    return trainer


def our_augmentation(work, channels):
    import torch

    torch.set_num_threads(1)
    return mean_seconds(our_trainer(work, int(channels))[1].sampler, SAMPLES // 2) / 2


def nnunet_augmentation(work, channels):
    import os

    os.environ["nnUNet_n_proc_DA"] = "0"  # noqa: SIM112
    import torch

    torch.set_num_threads(1)
    loader, _ = nnunet_trainer(work).get_dataloaders()
    stock = loader.data_loader.transforms
    repeated = [index % 4 for index in range(int(channels))]
    if len(repeated) > 4:
        loader.data_loader.transforms = lambda image, **rest: stock(image=image[repeated], **rest)
    return mean_seconds(lambda _: next(loader), SAMPLES // 2) / 2


def training_patch():
    import torch

    return PATCH if torch.cuda.is_available() else SMALL_PATCH


def our_training(work):
    return mean_seconds(our_trainer(work, patch=training_patch())[1].step, STEPS)


def nnunet_training(work):
    import os

    from tumorbench.engine.parallel import usable_cores

    os.environ["nnUNet_n_proc_DA"] = "0" if usable_cores() < 4 else str(usable_cores() - 1)  # noqa: SIM112
    trainer = nnunet_trainer(work, training_patch())
    loader, _ = trainer.get_dataloaders()
    return mean_seconds(lambda _: trainer.train_step(next(loader)), STEPS)


def one_tile():
    return np.random.default_rng(0).standard_normal((4, *PATCH), np.float32)


def our_prediction(work):
    from tumorbench.inference.tiler import predict_logits

    recipe, trainer = our_trainer(work)
    network, tiling, image = trainer.network.eval(), recipe.tiling.model_copy(update={"flips": 2}), one_tile()
    return mean_seconds(lambda _: predict_logits([lambda x: network(x)[0]], image, tiling, trainer.device), 1) / 2


def nnunet_prediction(work):
    import torch
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

    trainer = nnunet_trainer(work)
    trainer.set_deep_supervision_enabled(False)
    predictor = nnUNetPredictor(device=trainer.device, allow_tqdm=False)
    predictor.network, predictor.allowed_mirroring_axes = trainer.network, (2,)
    predictor.configuration_manager = SimpleNamespace(patch_size=PATCH)
    predictor.label_manager = trainer.label_manager
    image = torch.from_numpy(one_tile())
    return mean_seconds(lambda _: predictor.predict_sliding_window_return_logits(image), 1) / 2


def scoring_inputs(work):
    from tumorbench.data.description import load_description
    from tumorbench.imaging.nifti import read_volume

    volumes = [read_volume(work / name) for name in ("prediction.nii.gz", "data/case000_seg.nii.gz")]
    return volumes, load_description("brats").scheme()


def our_scoring(work):
    from tumorbench.evaluation.metrics import score_labels

    volumes, scheme = scoring_inputs(work)
    return mean_seconds(lambda _: score_labels(*volumes, scheme), 5)


def monai_scoring(work):
    import torch
    from monai.metrics import compute_dice, compute_hausdorff_distance

    volumes, scheme = scoring_inputs(work)

    def score(_):
        masks = [torch.from_numpy(np.stack(list(scheme.region_masks(v.array).values())))[None] for v in volumes]
        return compute_dice(*masks), compute_hausdorff_distance(*masks, include_background=True, percentile=95)

    return mean_seconds(score, 3)


def deepmind_scoring(work):
    import surface_distance

    volumes, scheme = scoring_inputs(work)

    def score(_):
        for masks in zip(*(scheme.region_masks(volume.array).values() for volume in volumes), strict=True):
            surface_distance.compute_dice_coefficient(*masks)
            surface_distance.compute_robust_hausdorff(surface_distance.compute_surface_distances(*masks, (1, 1, 1)), 95)

    return mean_seconds(score, 3)


if __name__ == "__main__":
    folder, name, *rest = sys.argv[1:]
    Path(folder, "seconds.json").write_text(json.dumps(globals()[name](Path(folder), *rest)))
