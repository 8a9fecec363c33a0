"""Rebuilding a report."""

from pathlib import Path

from tumorbench.reporting import layout
from tumorbench.reporting.report import write_report


def report(results: str | Path) -> Path:
    """Write a results folder's tables, figures and page again from its stored scores. Returns the page."""
    write_report(Path(results))
    return Path(results, layout.PAGE)
