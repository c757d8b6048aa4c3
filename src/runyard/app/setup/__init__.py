"""`runyard init`: from nothing, or from a config that exists, to one that is known to work."""
