"""The scheduler port, on Kubernetes."""
