"""The workflow lint, held against this fleet."""
