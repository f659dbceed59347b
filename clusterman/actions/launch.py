"""Sends one request for instances in a direct group."""

from collections import Counter

from msgspec import structs

from clusterman.actions.context import ActionContext
from clusterman.actions.task import Lane, Task
from clusterman.core.groups import LaunchResult
from clusterman.core.launches import Launched, LaunchReport
from clusterman.core.offerings import Launch, Offering
from clusterman.core.plan import Action, Outcome, Result
from clusterman.core.wording import count, some
from clusterman.errors import ActionError, UnconfirmedError
from clusterman.ports import Launcher


class LaunchInstances(Task):
    """Its subject is the token, because a group may have several launches at once. Its outcome names the group."""

    action, lane = Action.LAUNCH, Lane.RESIZE

    def __init__(self, context: ActionContext, launch: Launch) -> None:
        super().__init__(context, launch.token, launch.group)
        self._launch = launch

    def _step(self) -> Outcome:
        cloud, launch = self.context.cloud, self._launch
        if not isinstance(cloud, Launcher):
            raise ActionError(f"{self.group} is a direct group, but its cloud has no `launch` method")
        self._check_allowed()
        try:
            result = cloud.launch(launch)
        except UnconfirmedError as error:
            # The token is stored, and the next cycle sends it again.
            wanted = count(launch.count, "instance")
            return self._outcome(Result.UNCONFIRMED, f"{self.group} may or may not have launched {wanted}: {error}")
        return self._report(result)

    def crashed(self, error: BaseException) -> Outcome:
        """The call may have been made."""
        return structs.replace(super().crashed(error), result=Result.UNCONFIRMED)

    def _report(self, result: LaunchResult) -> Outcome:
        launch = self._launch
        launched = tuple(
            Launched(each.id, Offering(each.type, each.zone, each.market or launch.choices[0].market, each.price))
            for each in result.instances
        )
        complete = len(launched) >= launch.count
        wanted = count(launch.count, "instance")
        message = f"{self.group}: launched {wanted if complete else f'{len(launched)} of {wanted}'}"
        if kinds := Counter(each.offering.key for each in launched):
            message += f" ({some([f'{number} {key}' for key, number in kinds.items()])})"
        if result.unavailable:
            message += f"; unavailable: {some([f'{each.key} ({each.cause})' for each in result.unavailable])}"
        # A shortfall with a cause is routine: other offerings are tried next.
        verdict = Result.DONE if complete else Result.DEFERRED if result.unavailable else Result.FAILED
        report = LaunchReport(launch.token, launched, result.unavailable)
        return structs.replace(self._outcome(verdict, message), launch=report)

    def _outcome(self, result: Result, message: str) -> Outcome:
        report = LaunchReport(self._launch.token)
        return Outcome(self.context.clock.now(), self.action, self.group, result, message, launch=report)
