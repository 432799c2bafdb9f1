"""What the methods share: cores, networks, augmentations, replay, the loop and evaluation."""
