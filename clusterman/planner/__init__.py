"""The decision: no clock, randomness, logging or I/O. Start with decide.py."""
