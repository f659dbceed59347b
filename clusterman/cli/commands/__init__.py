"""Each command parses its options, calls an operation and hands the result to a view."""
