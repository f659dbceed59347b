"""Carries out a plan. Each action is a series of short steps, so a wait never occupies a worker thread."""
