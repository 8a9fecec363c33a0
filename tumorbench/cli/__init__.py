"""The command line: a thin front on the functions of `tumorbench`."""
