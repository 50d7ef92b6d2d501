"""Text, HTML and plots. These draw records and compute no statistics."""
