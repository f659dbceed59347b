"""Running cycles for as long as the process lives."""
