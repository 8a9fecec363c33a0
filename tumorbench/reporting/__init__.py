"""Stored scores, curves and slices in; tables, figures and a page out."""
