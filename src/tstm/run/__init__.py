"""One run: its stages, its policy file and its scores."""
