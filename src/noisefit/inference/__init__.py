"""Errors, tests, intervals and predictions that follow from an estimate."""
