"""Policies: the chance of each action, for one request or for a table of them."""
