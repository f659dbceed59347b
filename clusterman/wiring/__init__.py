"""Builds adapters from settings."""
