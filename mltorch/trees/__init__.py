"""Decision trees: two ways to grow them, and one way to hold them and predict."""
