"""The long-running services: the autoscaler, the drainer and the collector."""
