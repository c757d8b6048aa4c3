"""Reading `.playwright-outcomes.ndjson` for the controller. Jobs write it, and the reader may be root."""
