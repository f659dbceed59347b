"""Chooses the pool's fleets from all the fleets in the region."""

import logging
from collections.abc import Mapping, Sequence

from clusterman.aws.context import CloudContext
from clusterman.aws.descriptions import is_selected
from clusterman.aws.fleet_apis import Fleet
from clusterman.aws.fleet_files import FleetFiles
from clusterman.core.discovery import GroupSelector

logger = logging.getLogger(__name__)


class FleetSelection:
    def __init__(self, context: CloudContext, selectors: Sequence[GroupSelector], noun: str) -> None:
        self._pool, self._selectors, self._noun = context.pool, selectors, noun
        self._files = {
            s.s3: FleetFiles(context.session, context.reads, *s.s3, context.pool.pool) for s in selectors if s.s3
        }
        self._only_files = context.single_kind and all(selector.s3 for selector in selectors)
        self._reported_missing: set[str] = set()
        self.named = {fleet_id for selector in selectors for fleet_id in selector.names}

    def select(self, listed: Mapping[str, Fleet]) -> tuple[dict[str, int], list[str], set[str]]:
        """Returns the priorities of the pool's fleets, the doubts, and the fleets that an unread file may name."""
        folders = self._files.values()
        doubts = [doubt for files in folders if (doubt := files.load(patient=self._only_files and not files.was_read))]
        priorities: dict[str, int] = {}
        for selector in self._selectors:
            for fleet_id in self._ids(selector, listed):
                # A file can still name a fleet that no longer exists.
                if fleet_id in listed and not listed[fleet_id].ended:
                    priorities.setdefault(fleet_id, selector.priority)
        for fleet_id in sorted(self.named - listed.keys() - self._reported_missing):
            self._reported_missing.add(fleet_id)
            logger.warning("there is no %s %s; correct it in resource_groups, or remove it", self._noun, fleet_id)
        if all(files.was_read for files in folders):
            return priorities, doubts, set()
        in_files = {fleet_id for files in folders for fleet_id, _ in files.fleets()}
        return priorities, doubts, listed.keys() - priorities.keys() - in_files

    def _ids(self, selector: GroupSelector, listed: Mapping[str, Fleet]) -> Sequence[str]:
        if selector.s3:
            return [fleet_id for fleet_id, ours in self._files[selector.s3].fleets() if ours]
        return selector.names or [
            fleet.id
            for fleet in listed.values()
            if any(is_selected(tags, selector, self._pool) for tags in fleet.tag_sets)
        ]
