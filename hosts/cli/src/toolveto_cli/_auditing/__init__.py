"""The parts of `toolveto audit`."""
