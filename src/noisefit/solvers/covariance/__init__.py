"""The covariances that a fit can be given, from the scores of any solver."""
