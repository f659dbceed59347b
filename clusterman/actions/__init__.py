"""Carrying a plan out. Each action is a series of short steps, so that waiting never occupies a worker."""
