"""Several controllers on one store: one leads, and any can answer."""
