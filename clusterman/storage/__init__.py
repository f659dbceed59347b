"""Stores for a pool's state and history."""
