"""What a cluster costs, and what it could cost, for `clusterman savings`."""
