"""Pictures of results. They draw numbers that were computed elsewhere, and never touch pyplot."""
