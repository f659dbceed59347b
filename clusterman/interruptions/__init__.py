"""Handles notices from queues. A message stays on its queue until its work is done, and any step may be repeated."""
