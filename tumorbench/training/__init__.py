"""The training loop with its sampler, augmenter, loss and checkpoints."""
