"""A queue of notices whose writes can fail."""

import math

from tests.support.notices import Queue

_RETENTION_SECONDS = 1800


class FaultyQueue(Queue):
    def seconds_until_visible(self):
        return min((self.visible_at[number] for number in self.messages), default=math.inf) - self._world.true_time()

    def receive(self, hold_seconds):
        now, lives = self._world.true_time(), self._world.lives
        # After a restart, a message for an instance that has gone looks like another pool's. Retention removes it.
        self.messages = {
            number: message
            for number, message in self.messages.items()
            if now - lives[message.notice.instance_id].ended < _RETENTION_SECONDS
        }
        batch = [message for message in self.messages.values() if self.visible_at[message.id] <= now][:10]
        self.visible_at.update((message.id, now + hold_seconds) for message in batch)
        return batch

    def hide(self, message, seconds):
        with self._world.faults.write("hide_message"):
            super().hide(message, seconds)

    def delete(self, message):
        with self._world.faults.write("delete_message"):
            super().delete(message)
