"""Meta-World: a Sawyer arm at fifty tasks, before a video or among clutter."""
