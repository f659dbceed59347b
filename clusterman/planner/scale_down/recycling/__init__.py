"""Marking old or outdated nodes stale, a few at a time. The planner then replaces them like any stale node."""
