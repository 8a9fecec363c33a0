"""The classical methods on a box of 96 x 96 x 96 voxels of 1 mm, once warm, from a scan in memory to a mask."""

import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import mean_seconds
from tumorbench.data.case import Scan
from tumorbench.imaging.formats import read_volume
from tumorbench.methods.boxwise import recipe_of
from tumorbench.methods.contract import Fit, SampledRecipe
from tumorbench.methods.delineation import LESION
from tumorbench.methods.discriminant import Discriminant
from tumorbench.methods.growing import Fuzzy, GrowCut
from tumorbench.methods.svm import Svm
from tumorbench.priors.prompting import Prompting
from tumorbench.priors.simulation import simulate_prompts

EDGE = 96
METHODS = {"growcut": GrowCut, "fuzzy": Fuzzy, "svm": Svm, "discriminant": Discriminant}


def boxed_scan(work):
    image, labels = (read_volume(work / f"data/case000_{name}.nii.gz") for name in ("t1ce", "seg"))
    core = (labels.array == 1) | (labels.array == 4)
    prompt = simulate_prompts(core, image.grid.spacing, Prompting(padding=(0.1, 0.1), clicks=(5, 5)), "case", 0)[0]
    sides = zip(prompt.box, core.shape, strict=True)
    starts = [min(max((side.start + side.stop - EDGE) // 2, 0), size - EDGE) for side, size in sides]
    prompt = replace(prompt, box=tuple(slice(start, start + EDGE) for start in starts))
    return Scan("case", image.grid, {"t1ce": image.array}, [prompt], core)


def ours(work, name):
    scan, method = boxed_scan(work), METHODS[name](method=name)
    recipe = recipe_of(method, method.recipe_type, ["t1ce"], LESION)
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(recipe, SampledRecipe):
            recipe.fit(Fit([], [], 0, 0, name, samples={scan.id: recipe.sample(scan)}), Path(folder))
        predict = recipe.predictor([Path(folder, "model")])
    return mean_seconds(lambda _: predict(scan, []).labels(), 5)
