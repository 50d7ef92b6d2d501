"""Choosing among models, and judging them on rows that they have not seen."""
