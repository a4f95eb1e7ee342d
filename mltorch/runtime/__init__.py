"""Compilation, threads and devices: what every other package runs on."""
