"""Frames and true masks of MuJoCo models, with no display."""
