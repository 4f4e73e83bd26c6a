"""Policies fitted to logged episodes."""
