"""Parses a model's free-text reply into an outcome."""
