"""Visual reinforcement learning that still works when the background changes."""

__version__ = "0.1.0"
