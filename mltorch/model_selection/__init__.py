"""Splitting rows for validation, so that duplicates, groups and adjacent times do not leak targets."""
