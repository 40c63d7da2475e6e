"""Samplers: which records make up a batch."""
