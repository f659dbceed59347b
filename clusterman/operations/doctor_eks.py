"""The check of managed node groups in `clusterman doctor`."""

import shlex

from clusterman.aws.cloud import AwsCloud
from clusterman.core.groups import Group
from clusterman.core.wording import some
from clusterman.operations.findings import Level, Result, Results
from clusterman.wiring.adapters import Adapters


def check_node_groups(groups: tuple[Group, ...], pool: Adapters) -> Results:
    managed = [group for group in groups if group.managed_as]
    results: list[Result] = []
    assert isinstance(pool.cloud, AwsCloud)
    for error in dict.fromkeys(filter(None, (pool.cloud.node_group_error(g.managed_as or "") for g in managed))):
        effect = "their labels and taints are unknown, and a group with old instances does not shrink"
        results.append((Level.WARN, f"{error}, so {effect}", "allow eks:DescribeNodegroup in the IAM policy"))
    for group in managed:
        if len(group.zones) > 1 and not group.rebalances:
            problem = f"AZRebalance is suspended in node group {group.managed_as}, and EKS needs it for upgrades"
            hint = f"aws autoscaling resume-processes --auto-scaling-group-name {shlex.quote(group.id)}"
            results.append((Level.WARN, problem, f"{hint} --scaling-processes AZRebalance"))
    yield from results or [(Level.OK, f"EKS describes {some([group.managed_as or '' for group in managed], 10)}")]
