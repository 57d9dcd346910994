"""Computes the study's tables from its stored rows. Needs no model."""
