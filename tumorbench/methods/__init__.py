"""One file for each kind of arm, and the folders that models are stored in."""
