"""Volumes: reading, writing, reorienting and resampling."""
