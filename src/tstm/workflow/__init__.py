"""Recipes and stages: the layer that puts the parts together."""
