"""What all written output shares: safe files, escaped text and the look of charts."""
