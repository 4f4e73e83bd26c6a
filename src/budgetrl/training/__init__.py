"""Whole runs on a problem or an environment."""
