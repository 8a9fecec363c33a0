"""Run as a script, alone or as one of several ranks: saves the loss and gradients of a step for some settings."""

import sys
from pathlib import Path

import torch
from support import BRATS, TINY, fingerprint

from tumorbench.data.discovery import open_dataset
from tumorbench.engine.store import Store
from tumorbench.methods.contract import Fit
from tumorbench.methods.network_runtime import make_trainer
from tumorbench.methods.registry import parse_method
from tumorbench.studies.cache import CaseCache
from tumorbench.training.team import Team

VARIANTS = [
    {"batch": 2, "norm": "instance", "batch_dice": False},
    {"batch": 2, "norm": "instance", "batch_dice": True},
    {"batch": 2, "norm": "batch", "batch_dice": True, "width": 16},
    {"batch": 3, "norm": "batch", "batch_dice": False},
    {"batch": 3, "network": "own_nets.Small", "network_arguments": {"dropout": 0}},
]

if __name__ == "__main__":
    data, folder = map(Path, sys.argv[1:])
    cache, cases, results = CaseCache(Store(folder)), open_dataset(data).cases[:3], []
    cache.hash_files(cases, [])
    team = Team.join(torch.device("cpu"))
    for changes in VARIANTS:
        recipe = parse_method(TINY | {"stages": 3, "optimizer": "sgd"} | changes, "").resolve(fingerprint(), BRATS)
        trainer = make_trainer(recipe, Fit([cache.training_case(c, recipe) for c in cases], [], 0, 0, ""), team)
        trainer.optimizer.zero_grad = lambda: None
        loss, counts = trainer.step(0)
        gradients = torch.cat(
            [(0 * w.detach() if w.grad is None else w.grad).flatten() for w in trainer.network.parameters()]
        )
        statistics = [each for each in trainer.network.buffers() if each.is_floating_point()]
        results.append((len(trainer.sampler(0)[0]), loss, counts, gradients, statistics))
    torch.save(results, folder / f"{team.rank} of {team.size}.pt")
