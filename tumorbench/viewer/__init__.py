"""The napari plugin: a window on `api.delineating`."""
