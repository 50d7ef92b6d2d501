"""Random intercepts and slopes, nested and crossed. After one pass, the search touches no row."""
