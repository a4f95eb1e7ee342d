"""After training: evaluating a model on new rows, tuning its decisions on them, and describing it."""
