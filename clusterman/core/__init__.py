"""The decision: pure functions of immutable values. No clock, randomness, logging or I/O."""
