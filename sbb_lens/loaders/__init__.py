"""Reads a user's files into rows and validated fields, and loads the bundled texts that probes use."""
