"""The path at which the first release documented these names. New code uses `clusterman.open_pool`."""

from clusterman.wiring.adapters import Adapters, build_autoscaler

__all__ = ["Adapters", "build_autoscaler"]
