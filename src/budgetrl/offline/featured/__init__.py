"""Logs whose states are features."""
