"""Every reason code. The values are released, and docs/reasons.md says what each means."""

from enum import StrEnum


class ReasonCode(StrEnum):
    # Sizing
    SETPOINT = "setpoint"
    FROM_ZERO = "from_zero"
    ZERO_REQUEST = "zero_request"
    NO_REQUEST = "no_request"
    NOTHING_JOINED = "nothing_joined"
    NO_MEASURE = "no_measure"
    OFFSET = "offset"
    SCALE_DOWN_DELAY = "scale_down_delay"
    WITHIN_MARGIN = "within_margin"
    MARGIN_BYPASSED = "margin_bypassed"
    MIN_CAPACITY = "min_capacity"
    MANUAL = "manual"
    SIGNAL_LIMITS = "signal_limits"
    PAUSED = "paused"

    # Growth
    PODS_NEED_NODES = "pods_need_nodes"
    SHORTFALL_MOVED = "shortfall_moved"
    MAX_CAPACITY = "max_capacity"
    MAX_HOURLY_COST = "max_hourly_cost"
    PRICE_UNKNOWN = "price_unknown"
    STEP_LIMIT = "step_limit"
    NO_GROUP_CAN_GROW = "no_group_can_grow"
    GROUP_BACKOFF = "group_backoff"
    STUCK_POOL = "stuck_pool"

    # Pending pods
    POD_HAS_ROOM = "pod_has_room"
    POD_AWAITS_NODE = "pod_awaits_node"
    POD_NEEDS_NODE = "pod_needs_node"
    POD_BLOCKED = "pod_blocked"
    POD_UNFIT = "pod_unfit"
    POD_NOT_HELPED = "pod_not_helped"
    POD_IGNORED = "pod_ignored"
    POD_REJECTED = "pod_rejected"
    HEADROOM_SHORT = "headroom_short"

    # Doubts, which block every removal
    SIGNAL_FAILED = "signal_failed"
    REMOVALS_FORBIDDEN = "removals_forbidden"
    MISSING_METRICS = "missing_metrics"
    INCOMPLETE_DATA = "incomplete_data"
    STORE_FAILED = "store_failed"
    CAPACITY_LOSS = "capacity_loss"
    UNADVERTISED_RESOURCE = "unadvertised_resource"

    # Why an instance is removed
    SURPLUS = "surplus"
    STALE = "stale"
    DRAINING = "draining"
    ORPHAN = "orphan"
    BOOT_TIMEOUT = "boot_timeout"
    QUEUED = "queued"

    # Why an instance is kept
    DOUBT = "doubt"
    PROTECTED = "protected"
    GROUP_BUSY = "group_busy"
    ENDING = "ending"
    DRAIN_BACKOFF = "drain_backoff"
    AWAITED = "awaited"
    HEADROOM = "headroom"
    TOO_YOUNG = "too_young"
    TOO_HEAVY = "too_heavy"
    WEIGHT_BUDGET = "weight_budget"
    TASK_BUDGET = "task_budget"
    TOLERATES_DRAIN = "tolerates_drain"
    DISRUPTION_BUDGET = "disruption_budget"
    NO_ROOM = "no_room"
    GROUP_MIN_SIZE = "group_min_size"
    ZONE_BALANCE = "zone_balance"
    STILL_NEEDED = "still_needed"
    NEEDED_AGAIN = "needed_again"
    ORPHAN_GRACE = "orphan_grace"
    ORPHAN_BRAKE = "orphan_brake"

    # Notes on the cycle
    OBSERVATION_FAILED = "observation_failed"
    DRAINS_WITHDRAWN = "drains_withdrawn"
    AZ_REBALANCE = "az_rebalance"
    INTERRUPTED = "interrupted"
    RECYCLING = "recycling"
    RECYCLING_HALTED = "recycling_halted"
    RECYCLING_SKIPPED = "recycling_skipped"
    RECORD_SHORTENED = "record_shortened"
    ASSUMPTION = "assumption"

    # Only in the answers of `why`
    BOOTING = "booting"
    NOT_CHOSEN = "not_chosen"
    NOT_SURPLUS = "not_surplus"
    NO_NODE = "no_node"
    USAGE = "usage"
    IDLE = "idle"
    TASKS_FINISH = "tasks_finish"
    TASKS_FIT = "tasks_fit"
    REQUESTS = "requests"
