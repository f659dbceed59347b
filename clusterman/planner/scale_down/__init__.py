"""Choosing the instances to remove."""
