"""What `init` reads and writes."""
