"""The real controller and agents, playing jobs against the sandbox."""
