"""Generative classifiers: fit each class's distribution by maximum likelihood, then apply Bayes' rule."""
