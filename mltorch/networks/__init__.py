"""Feed-forward networks and their training."""
