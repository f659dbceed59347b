"""Raising the targets."""
