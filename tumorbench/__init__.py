"""Self-configuring experiments for brain-tumour MRI. Each command is also a function here."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tumorbench.errors import InputError

if TYPE_CHECKING:
    from tumorbench.api.comparing import compare
    from tumorbench.api.delineating import delineate
    from tumorbench.api.diagnosing import doctor
    from tumorbench.api.exporting import export
    from tumorbench.api.inspecting import check, plan
    from tumorbench.api.predicting import predict
    from tumorbench.api.preparing import prepare
    from tumorbench.api.reports import report
    from tumorbench.api.running import dry_run, preprocess, run
    from tumorbench.api.scoring import score
    from tumorbench.api.tending import cancel, clean, logs, status
    from tumorbench.api.tissue_maps import tissues

__all__ = [
    "InputError",
    "cancel",
    "check",
    "clean",
    "compare",
    "delineate",
    "doctor",
    "dry_run",
    "export",
    "logs",
    "plan",
    "predict",
    "prepare",
    "preprocess",
    "report",
    "run",
    "score",
    "status",
    "tissues",
]

# Imported on first use, so that no operation pays for another's libraries.
_MODULES = {
    "cancel": "tending",
    "check": "inspecting",
    "clean": "tending",
    "compare": "comparing",
    "delineate": "delineating",
    "doctor": "diagnosing",
    "dry_run": "running",
    "export": "exporting",
    "logs": "tending",
    "plan": "inspecting",
    "predict": "predicting",
    "prepare": "preparing",
    "preprocess": "running",
    "report": "reports",
    "run": "running",
    "score": "scoring",
    "status": "tending",
    "tissues": "tissue_maps",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'tumorbench' has no attribute '{name}'")
    return getattr(import_module(f"tumorbench.api.{_MODULES[name]}"), name)
