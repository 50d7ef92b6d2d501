"""Files by path, pattern or list, in every format that is read."""
