"""A queue of notices and its consumer, on the simulated world."""

from clusterman.actions.context import ActionContext
from clusterman.actions.runners import InlineRunner
from clusterman.core.notices import Message, Notice
from clusterman.core.policy import DrainPolicy
from clusterman.core.selectors import selector_of
from clusterman.interruptions.consumer import Consumer
from clusterman.interruptions.instance_index import ServedPool
from clusterman.simulator.cluster import Budget
from tests.support.builders import deploy, generous, instance_of, nodes, pool


class Queue:
    name = "queue"

    def __init__(self, world):
        self._world, self.messages, self.visible_at = world, {}, {}
        self.completed, self.heartbeats, self.deliveries = [], [], 0

    def put(self, kind=None, instance="", age=0, **fields):
        sent, number = self._world.true_time() - age, str(len(self.visible_at))
        notice = kind and Notice(kind, instance, sent, **fields)
        self.messages[number] = Message(id=number, receipt="", sent=sent, notice=notice, fault="garbled")
        self.visible_at[number] = 0

    def receive(self, hold_seconds):
        batch = [m for m in self.messages.values() if self.visible_at[m.id] <= self._world.true_time()][:10]
        for message in batch:
            self.hide(message, hold_seconds)
        self.deliveries += len(batch)
        return batch

    def hide(self, message, seconds):
        self.visible_at[message.id] = self._world.true_time() + seconds

    def delete(self, message):
        self.messages.pop(message.id, None)

    def prolong_hook(self, notice):
        self.heartbeats.append(self._world.true_time())

    def complete_hook(self, notice):
        self.completed.append((notice.instance_id, sum(len(n.load.tasks) for n in self._on(notice.instance_id))))

    def _on(self, instance):
        return [node for node in self._world.cluster.nodes.values() if node.instance_id == instance]


class Scene:
    def __init__(self, count=4, grace_seconds=10, prepare=lambda world: world, **served):
        self.world = prepare(pool(count, price=1))
        deploy(self.world, "web", 1.4, 2 * count, grace_seconds)
        self.queue, self._served = Queue(self.world), {"draining": DrainPolicy(), **served}
        self.node = nodes(self.world)[0]
        self.instance = instance_of(self.world, self.node)
        self.restart()

    def restart(self):
        world = self.world
        self.context = ActionContext(world.cloud, world.cluster, world)
        served = ServedPool(world.pool, self.context, world.store, **self._served)
        self.consumer = Consumer([served], world, InlineRunner(world))

    def run(self, seconds):
        for _ in range(seconds):
            while self.consumer.poll(self.queue):
                pass
            self.consumer.advance()
            self.consumer.advance()
            self.world.sleep(1)

    def run_beside_a_daemon(self, seconds, **settings):
        """The daemon's period is longer than the test, so only growth cycles follow the first cycle."""
        autoscaler = self.world.autoscaler(generous(**settings))
        autoscaler.run()
        for second in range(seconds):
            self.run(1)
            if second % 5 == 0:
                autoscaler.run(growth_only=True)
            autoscaler.manager.advance()
            autoscaler.manager.advance()

    def tasks(self):
        return len(self.world.cluster.nodes[self.node].load.tasks)

    def interrupted(self):
        return [name for name, node in self.world.cluster.nodes.items() if node.interrupted]

    def block_evictions(self):
        self.world.cluster.budgets.append(Budget("web", selector_of({"app": "web"}), 0))
