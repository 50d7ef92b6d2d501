"""Is the model believable? One file per check; each returns a record, which `render.findings` words."""
