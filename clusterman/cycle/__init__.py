"""The parts of a cycle. The autoscaler, the commands that inspect a pool, and `manage` are built from them."""
