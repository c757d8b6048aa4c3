"""Workflow files: what in them wastes a fleet, and which jobs an edit must force."""
