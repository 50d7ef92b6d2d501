"""Leaving a maximum at which a few rows hold a coefficient, when other rows would hold it better.

A noise that forgives outliers has a maximum for each cluster of a rare level's rows, and for each row that
decides a rare term. `levels` and `rows` propose points from which Newton's method may reach a higher one.
"""
