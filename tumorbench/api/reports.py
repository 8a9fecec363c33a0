"""Rebuilding a report."""

from pathlib import Path

from tumorbench.reporting import layout
from tumorbench.reporting.report import write_report


def report(results: str | Path) -> Path:
    """Write a results folder's tables, figures and page again from its stored scores. Returns the page."""
    folder = Path(results).expanduser()
    write_report(folder)
    return folder / layout.PAGE
