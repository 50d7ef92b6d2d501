"""Maximum likelihood for a design. Each package is one method, and `choose` picks among them."""
