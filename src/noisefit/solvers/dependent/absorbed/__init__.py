"""Least squares with the dummies of any number of factors absorbed, that is, estimated but never formed."""
