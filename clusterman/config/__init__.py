"""Loads Clusterman's config files into frozen values."""
