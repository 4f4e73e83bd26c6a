"""Logs whose states are listed."""
