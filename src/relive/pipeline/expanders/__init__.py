"""Expanders: from the slots that a selector chose to those of a batch."""
