"""Atomic, versioned files and the journal."""
