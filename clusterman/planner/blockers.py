"""Why an instance cannot be removed, in a form that later steps can branch on."""

from enum import Enum, auto

from msgspec import Struct

from clusterman.core.plan import Reason
from clusterman.core.reasons import ReasonCode


class Scope(Enum):
    NODE = auto()  # another node could go in its place
    POOL = auto()  # another node would be blocked too
    MOMENT = auto()  # it clears by itself within a few cycles


class Blocker(Struct, frozen=True):
    code: ReasonCode
    message: str
    scope: Scope = Scope.NODE

    @property
    def reason(self) -> Reason:
        return Reason(self.code, self.message)
