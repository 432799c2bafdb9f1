"""What acts: perception, views, trunks and heads."""
