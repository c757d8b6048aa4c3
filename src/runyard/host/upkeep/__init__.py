"""Finding what a host can do without, and removing it from under no job."""
