"""Turning text into numbers: words, hashed counts and sentence embeddings."""
