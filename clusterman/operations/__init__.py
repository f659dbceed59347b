"""One-shot use cases. They return values and print nothing."""
