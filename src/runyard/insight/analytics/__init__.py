"""Reports on a period of the history. Each blocks on the store, and reads rollups and never every job."""
