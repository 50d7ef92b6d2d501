"""What users get back, and its model files."""
