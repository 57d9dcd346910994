"""Renders blocks as HTML, and exports tables and figures as files."""
