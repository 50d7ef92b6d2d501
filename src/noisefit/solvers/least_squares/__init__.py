"""Gaussian noise of one scale, solved in one pass."""
