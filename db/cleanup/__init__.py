"""Deleting, purging what was deleted, and repairing what an import left open."""
