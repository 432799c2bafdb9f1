"""Run folders to tables and curves. Reads files and never loads a model."""
