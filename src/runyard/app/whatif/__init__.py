"""Replays of this fleet, for the command and for the API."""
