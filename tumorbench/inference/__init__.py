"""The tiler and fold ensembler for every network."""
