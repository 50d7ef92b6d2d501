"""The functions that users call: they check options, run a solver and wrap its result."""
