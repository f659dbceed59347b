"""Commands, what they print, and the one place that builds adapters from settings."""
