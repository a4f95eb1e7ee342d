"""Saving and loading models, and predicting files with them."""
