"""Atomic file writes and checks of output directories."""
