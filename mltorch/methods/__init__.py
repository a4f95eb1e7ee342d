"""The multi-label methods, one family a file."""
