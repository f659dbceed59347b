"""Finding the cheapest nodes for a set of pods. Growth and consolidation both use it."""
