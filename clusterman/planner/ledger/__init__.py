"""What a plan has decided and used up so far. Every step of the planner reads and writes one Ledger."""

from clusterman.planner.ledger.ledger import Ledger

__all__ = ["Ledger"]
