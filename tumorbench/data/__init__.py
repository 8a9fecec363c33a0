"""Cases, datasets, label schemes, splits and phantoms."""
