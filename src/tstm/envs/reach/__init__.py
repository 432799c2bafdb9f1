"""Reach: an arm on a table, with five test scenes."""
