"""A real Kubernetes control plane and a moto server, on loopback."""

from tests.support.lab.lab import Lab

__all__ = ["Lab"]
