"""Reads recorded demand, prices and metrics from files. Any problem with a file raises ConfigError."""
