"""Augmentations of frames."""
