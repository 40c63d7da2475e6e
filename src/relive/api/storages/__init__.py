"""Storages: where records are kept."""
