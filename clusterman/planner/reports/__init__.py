"""What `why`, `status` and the metrics say about a pool."""
