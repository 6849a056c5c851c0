"""Pure scheduling: no I/O, no clock and no user code."""
