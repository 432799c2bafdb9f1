"""Types, settings, errors and files that every layer uses."""
