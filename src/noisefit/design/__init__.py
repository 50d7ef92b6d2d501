"""From a table and a formula to the blocks of numbers that solvers fold over."""
