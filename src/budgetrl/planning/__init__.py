"""Exact planning and evaluation on a known or estimated model."""
