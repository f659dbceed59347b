"""The size of a day's records, for a pool whose 1,000 nodes are all surplus and all kept."""

import random
import sys
import tempfile
from pathlib import Path

from msgspec import structs

from benchmarks.measuring import row
from clusterman.core.plan import Reason
from clusterman.cycle.summaries import Summariser
from clusterman.storage.sqlite import SqliteStore
from tests.support.builders import nodes, plan, pool, run_on

NODES, CYCLES, TARGET_MEGABYTES = 1000, 1440, 3


def blocked_record():
    """With names like EC2's and a Deployment's, since the simulator's own would compress too well."""
    world, draw = pool(NODES), random.Random(0)
    run_on(world, nodes(world), 0.1, protection="is annotated cluster-autoscaler.kubernetes.io/safe-to-evict=false")
    record = plan(world)

    def renamed(verdict):
        _, _, cause = verdict.reason.message.partition(" is ")
        return structs.replace(
            verdict,
            instance_id=f"i-0{draw.getrandbits(64):016x}",
            node=f"ip-10-0-{draw.randrange(256)}-{draw.randrange(256)}.ec2.internal",
            reason=Reason(verdict.reason.code, f"pod shop/web-6d4cf56db6-{draw.getrandbits(20):05x} is {cause}"),
        )

    return world.pool, structs.replace(record, kept=tuple(map(renamed, record.kept)))


def megabytes_a_day(pool_id, record, add):
    with tempfile.TemporaryDirectory() as directory:
        store = SqliteStore(path := Path(directory, "clusterman.db"), pool_id)
        for minute in range(CYCLES):
            add(structs.replace(record, timestamp=record.timestamp + 60 * minute), store)
        assert store.records(0, float("inf"), 1)[0].kept_count == NODES
        store.close()
        return path.stat().st_size / 1e6


def main():
    pool_id, record = blocked_record()
    whole = megabytes_a_day(pool_id, record, lambda record, store: store.add_record(record))
    summarised = megabytes_a_day(pool_id, record, Summariser().store)
    row("baseline: every record names every kept node", f"{whole:.1f} MB a day")
    title = f"{NODES:,} kept nodes, summarised"
    return row(title, f"{summarised:.1f} MB a day", f"{TARGET_MEGABYTES} MB", summarised <= TARGET_MEGABYTES)


if __name__ == "__main__":
    sys.exit(not main())
