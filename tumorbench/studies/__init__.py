"""Study file and budget in; graph of steps out."""
