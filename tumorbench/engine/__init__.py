"""Steps, keys, the store and the runner. Knows nothing of images or torch."""
