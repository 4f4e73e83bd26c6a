"""Comparisons of learners over an executor."""
