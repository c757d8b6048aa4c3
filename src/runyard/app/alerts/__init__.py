"""Raising alerts, remembering them, and sending them."""
