"""The tree of all settings, the built-in recipes, and how the two become a run's values."""
