"""Latent and expressed gaps between matched prompts."""
