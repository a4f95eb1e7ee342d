"""A reader for each file format. Each turns bytes into tables of named columns, and does no more."""
