"""For plugin authors: what is installed and whether it works, and a package to start from."""
