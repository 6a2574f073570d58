"""The parts of compare.py. Each section has `measure(options)` and `report(figures)`."""
