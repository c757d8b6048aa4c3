"""What the daemon keeps an eye on besides its jobs."""
