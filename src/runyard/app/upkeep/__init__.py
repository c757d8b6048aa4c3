"""Cleanup, and the dashboard's report on this machine."""
