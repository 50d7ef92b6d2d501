"""Every smooth likelihood, maximised by Newton's method."""
