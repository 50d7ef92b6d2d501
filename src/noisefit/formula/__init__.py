"""From the text of a formula to columns of numbers. Nothing in a formula is ever run as code."""
