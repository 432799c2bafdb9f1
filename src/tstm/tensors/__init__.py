"""Torch helpers that the segmenter and RL share: devices, randomness, files, augmentations."""
