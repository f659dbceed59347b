"""Predicting demand from its own history. docs/forecast.md describes the method."""
