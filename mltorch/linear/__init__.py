"""Solvers for models that are linear in their weights, as plain functions of arrays."""
