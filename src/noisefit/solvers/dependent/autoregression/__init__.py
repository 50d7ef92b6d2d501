"""Gaussian noise that is an autoregression along one series or many."""
