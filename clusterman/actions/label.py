"""Sets labels on a node of a direct group."""

from clusterman.actions.context import ActionContext
from clusterman.actions.task import Lane, Task
from clusterman.core.plan import Action, Labelling, Outcome, Result
from clusterman.core.wording import some
from clusterman.ports import Labeller


class LabelNode(Task):
    """Its subject is the node's name, so it can run beside a drain of the instance."""

    action, lane = Action.LABEL, Lane.DRAIN

    def __init__(self, context: ActionContext, labeller: Labeller, labelling: Labelling) -> None:
        super().__init__(context, labelling.node, labelling.group)
        self._labeller, self._labels = labeller, labelling.labels

    def _step(self) -> Outcome:
        self._check_allowed()
        self._labeller.label(self.subject, self._labels)
        pairs = [f"{key}={value}" for key, value in self._labels.items()]
        return self._outcome(Result.DONE, f"labelled {self.subject} with {some(pairs)}")
