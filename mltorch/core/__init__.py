"""The base estimator, subproblems and the engine that fits them."""
