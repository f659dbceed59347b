"""Frozen values, and pure functions of them. Whoever implements a port imports these."""
