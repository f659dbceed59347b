"""Recorded demand, prices and metrics, from the files that people have. Every fault is a ConfigError."""
