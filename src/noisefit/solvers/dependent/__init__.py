"""Gaussian fits whose rows are not independent."""
