"""A node-pool autoscaler. docs/library.md describes what is exported here."""

from clusterman.autoscaler import Autoscaler
from clusterman.core.plan import Plan, Reason
from clusterman.core.policy import ConsolidationPolicy, DrainMode, DrainPolicy, Policy
from clusterman.core.record import PoolId, Record
from clusterman.errors import ClustermanError, ConfigError
from clusterman.pool_manager import PoolManager
from clusterman.wiring.library import open_pool

__version__ = "0.1.0"

__all__ = [
    "Autoscaler",
    "ClustermanError",
    "ConfigError",
    "ConsolidationPolicy",
    "DrainMode",
    "DrainPolicy",
    "Plan",
    "Policy",
    "PoolId",
    "PoolManager",
    "Reason",
    "Record",
    "open_pool",
]
