"""The one way in for files and frames: from a table of named columns to their kinds and values, and to labels."""
