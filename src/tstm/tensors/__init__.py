"""Torch helpers that the segmenter and RL share: devices, randomness and files."""
