"""Fitted trees of any kind as flat arrays, and predicting with them on either device."""
