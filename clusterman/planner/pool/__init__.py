"""What one snapshot says about the pool: its members, groups and pending pods."""
