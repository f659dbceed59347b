"""The Scheduler port for Kubernetes."""
