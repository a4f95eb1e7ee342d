"""The command line: argument handling and display."""
