"""The checks of `clusterman doctor`. They change nothing."""

import functools
import shlex
import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from clusterman.config.installation import Installation
from clusterman.config.settings import Settings
from clusterman.core.groups import Group
from clusterman.core.metrics import MetricType
from clusterman.core.record import PoolId
from clusterman.core.wording import count, figure, some
from clusterman.errors import ClustermanError
from clusterman.kubernetes import rights
from clusterman.kubernetes.names import object_name, process_lease_name
from clusterman.operations.findings import Finding, Level, Result, Results, with_hint
from clusterman.operations.inspection import inspecting, is_fleet, recent_cycles
from clusterman.operations.other_pools import LIMITS_IGNORED, OVERLAP_HINT, OtherPools, overlap_warning
from clusterman.operations.pool_set import PoolSet
from clusterman.planner.inputs import Inputs
from clusterman.planner.pool.members import State
from clusterman.planner.pool.state import PoolState
from clusterman.wiring.adapters import Adapters
from clusterman.wiring.clients import ClientCache

_OTHER_AUTOSCALERS = {"cluster-autoscaler": "Cluster Autoscaler", "karpenter": "Karpenter"}


def config_failures(error: ClustermanError) -> list[Finding]:
    """The findings for a config that cannot be loaded, one for each error in it."""
    lines = str(error).splitlines()
    return [_failure("config", line.strip(), "correct it, and run this again") for line in lines[1:] or lines]


def examine(pool: Adapters, directory: Path | None) -> Iterator[Finding]:
    """`directory` holds the pool files, if they are not where the service file says."""
    return _examine(pool, OtherPools(Installation(pool.settings.files[0], directory), ClientCache()), None)


def examine_all(pools: PoolSet) -> dict[PoolId, list[Finding]]:
    """For pools that one process is to run."""
    others = OtherPools(pools.installation, pools.clients)
    found = pools.each(lambda pool: list(_examine(pool, others, pools)))
    return {pool: found[pool] if pool in found else config_failures(pools.failed[pool]) for pool in pools.chosen}


def _examine(pool: Adapters, others: OtherPools, among: PoolSet | None) -> Iterator[Finding]:
    failed, together = set(), among.chosen if among else ()

    def run(
        check: str, results: Callable[[], Results], *needs: str, hint: str = "see docs/running.md"
    ) -> Iterator[Finding]:
        if unmet := [need for need in needs if need in failed]:
            failed.add(check)
            yield Finding(check, Level.SKIP, f"it needs the {unmet[0]} check to pass")
            return
        try:
            yield from (Finding(check, *result) for result in results())
        except ClustermanError as error:
            failed.add(check)
            yield _failure(check, str(error), hint)

    seen: list[Inputs] = []
    groups = functools.cache(lambda: pool.cloud.groups())

    def auto_scaling_groups() -> tuple[Group, ...]:
        """Without managed node groups, whose settings belong to EKS."""
        others = (group for group in groups() if not group.managed_as)
        return tuple(group for group in others if not (group.direct or is_fleet(group, pool.settings)))

    def signals() -> Results:
        with inspecting(pool) as inspector:
            seen.append(inspector.inputs())
            for answer in inspector.answers:
                if answer.error:
                    hint = "`clusterman signal test` shows what it was given; until it answers, nothing is removed"
                    yield Level.FAIL, f"{answer.source.name}: {answer.error}", hint
                elif answer.doubts:
                    yield Level.WARN, answer.doubts[0].message, "record that metric, or take it out of required_metrics"
                elif answer.request:
                    asked = ", ".join(f"{figure(n)} {name}" for name, n in answer.request.stated().items() if n)
                    yield Level.OK, f"{answer.source.name} asks for {asked or 'nothing'}"

    yield from run("config", lambda: _config(pool))
    yield from run("store", lambda: _store(pool))
    yield from run("cluster", lambda: _cluster(pool))
    if not pool.settings.mesos:
        yield from run("rbac", lambda: _rbac(pool, among))
    yield from run("groups", lambda: _groups(groups(), pool))
    yield from run("IAM tag", lambda: _write_tag(groups(), pool), "groups")
    yield from run("prices", lambda: _prices(groups(), pool), "groups")
    if any(selector.direct for selector in pool.settings.aws.groups):
        from clusterman.operations.doctor_direct import check_direct_groups

        yield from run("direct launch", lambda: check_direct_groups(groups(), pool), "groups")
    if "groups" not in failed and any(group.managed_as for group in groups()):
        from clusterman.operations.doctor_eks import check_node_groups

        yield from run("managed node groups", lambda: check_node_groups(groups(), pool))
    yield from run("signals", signals, "cluster", "groups")
    yield from run("nodes", lambda: _matching(seen[0].pool_state(), pool.settings), "signals")
    if any(selector.kind == "asg" for selector in pool.settings.aws.groups):
        yield from run("scale-in protection", lambda: _protection(auto_scaling_groups()), "groups")
        yield from run("AZRebalance", lambda: _rebalancing(auto_scaling_groups()), "groups")
    yield from run("claims", lambda: _claims(groups(), pool.settings, others, together), "groups")
    if not pool.settings.mesos:
        yield from run("shared pods", lambda: _shared_pods(seen[0], others, together), "signals")
        yield from run("other autoscalers", lambda: _other_autoscalers(seen[0]), "signals")


def _failure(check: str, text: str, otherwise: str) -> Finding:
    return Finding(check, *with_hint(Level.FAIL, text, otherwise))


def _config(pool: Adapters) -> Results:
    settings = pool.settings
    yield Level.OK, f"{settings.files[0]} and {settings.files[1]} are valid"
    yield from ((Level.WARN, warning, "change or remove what it names") for warning in settings.warnings)
    if not settings.policy.max_tasks_to_kill and settings.policy.draining.mode != "wait":
        yield (
            Level.WARN,
            "max_tasks_to_kill is 0, so only idle nodes are removed",
            "raise scaling_limits.max_tasks_to_kill",
        )


def _store(pool: Adapters) -> Results:
    now = time.time()
    if pool.uses_dynamodb:
        pool.check_account()
        for kind in MetricType:  # each has a table
            pool.store.series(kind, "doctor", now - 1, now)
    pause, cycles = pool.store.pause(now), recent_cycles(pool)
    pool.store.memory()
    user = "a daemon" if any(not cycle.dry_run for cycle in cycles) else "a dry run" if cycles else "no daemon"
    yield Level.OK, f"{pool.store_name} can be read, and {user} has used it recently"
    if pause:
        yield Level.WARN, f"the pool is {pause}", "`clusterman enable` ends that"


def _cluster(pool: Adapters) -> Results:
    cluster = pool.scheduler.cluster()
    access, noun = ("the master answers", "agent") if pool.settings.mesos else ("the credentials work", "node")
    yield Level.OK, f"{access}, and it has {count(len(cluster.nodes), noun)}"
    yield from ((Level.FAIL, doubt, "until this is fixed, nothing is removed") for doubt in cluster.doubts)


def _rbac(pool: Adapters, among: PoolSet | None) -> Results:
    settings = pool.settings
    needs = {"a dry run": list(rights.to_observe()), "going live": list(rights.to_act())}
    if settings.queues.pool:
        needs["interruptions"] = [rights.Right("delete", "pods")]
    if settings.policy.consolidation.sets_deletion_costs:
        needs["consolidation.pod_deletion_cost"] = [rights.Right("patch", "pods")]
    if settings.migrating:
        verbs = ("list", "watch", "get", "patch")
        needs["migrations"] = [rights.Right(verb, "nodemigrations", "clusterman.yelp.com") for verb in verbs]
    if settings.storage.backend == "kubernetes":
        needs["replicas"] = list(rights.to_share_state(settings.kubernetes.namespace, object_name(settings.pool)))
        if among:
            lease = process_lease_name(settings.pool.cluster, among.selection.names)
            needs["replicas"] += rights.to_lead(settings.kubernetes.namespace, lease)
    hint = "grant them, as deploy/helm/clusterman/templates/rbac.yaml does"
    for purpose, needed in needs.items():
        if missing := rights.lacking(pool.api, needed):
            yield Level.FAIL, f"for {purpose}, this user may not {', '.join(map(str, missing))}", hint
        else:
            yield Level.OK, f"this user has the rights for {purpose}"
    if missing := rights.lacking(pool.api, rights.to_find_load_balancers()):
        yield Level.WARN, f"this user may not {', '.join(map(str, missing))}, so drains wait for load balancers", hint
    if missing := rights.lacking(pool.api, rights.to_fit_claims()):
        effect = "attach limits and storage classes may be ignored, and a pod that claims devices may keep its node"
        yield Level.WARN, f"this user may not {some(list(map(str, missing)), 7)}, so {effect}", hint
    else:
        yield Level.OK, "this user has the rights for volumes and devices"


def _groups(groups: tuple[Group, ...], pool: Adapters) -> Results:
    found = some([f"{group.id} ({group.fulfilled} running)" for group in groups], 10)
    yield Level.OK, f"the AWS credentials can read {found}; write permissions cannot be tested without writing"
    most, policy = sum(group.max_size for group in groups), pool.settings.policy
    if most < (policy.max_capacity or policy.min_capacity):
        yield Level.WARN, f"the groups' maximum sizes add up to {most}, below the pool's limits", "raise their MaxSize"
    if policy.max_capacity is None and any(is_fleet(group, pool.settings) for group in groups):
        yield Level.WARN, "a fleet has no maximum size, and the pool has none either", "set scaling_limits.max_capacity"
    for doubt in dict.fromkeys(group.doubt for group in groups if group.doubt and group.doubt != group.cannot_launch):
        yield Level.FAIL, doubt, "until this is fixed, nothing is removed"
    for group in (group for group in groups if not group.direct):  # those have a check of their own
        hint = "resume its processes, or wait for that to finish"
        if is_fleet(group, pool.settings):
            hint = "give the pool an active fleet of type maintain, with whole weights, to grow in"
        elif group.upgrading:
            hint = "wait for that to finish; until then the group only grows"
        for problem in dict.fromkeys(filter(None, (group.cannot_launch, group.cannot_shrink))):
            yield Level.WARN, f"{group.id}: {problem}", hint
        if group.launch_failure:
            yield Level.WARN, f"{group.id}: {group.launch_failure.message}", "fix its launch template or its quota"


def _write_tag(groups: tuple[Group, ...], pool: Adapters) -> Results:
    """Only a warning, because the role may have another policy."""
    from clusterman.aws import write_tag
    from clusterman.aws.cloud import AwsCloud

    if not isinstance(pool.cloud, AwsCloud):
        return
    key, value, session = write_tag.KEY, write_tag.VALUE, pool.session
    fleets = [group for group in groups if is_fleet(group, pool.settings)]
    names = [group.id for group in groups if group not in fleets and not group.direct]
    problem = f"no tag {key}={value}, so deploy/iam-policy.json denies"
    results: list[Result] = []
    if untagged := sorted(write_tag.untagged_auto_scaling_groups(session, names)):
        tag = f"ResourceId={{}},ResourceType=auto-scaling-group,Key={key},Value={value},PropagateAtLaunch=false"
        hint = _for_each(untagged, f"aws autoscaling create-or-update-tags --tags {tag}")
        results.append((Level.WARN, f"{_have(untagged)} {problem} resizing and terminating", hint))
    for name in write_tag.untagged_fleets(session, [fleet.id for fleet in fleets]):
        hint = f"aws ec2 create-tags --resources {name} --tags Key={key},Value={value}"
        results.append((Level.WARN, f"{name} has {problem} resizing it", hint))
    if instances := write_tag.untagged_instances(session, [i.id for fleet in fleets for i in fleet.alive]):
        hint = "tag them with `aws ec2 create-tags`, and add the tag to the fleet's launch settings"
        results.append((Level.WARN, f"fleet instances {some(instances)} have {problem} terminating them", hint))
    yield from results or [(Level.OK, f"every group has {key}={value}, which the IAM policy requires for writes")]


def _prices(groups: tuple[Group, ...], pool: Adapters) -> Results:
    from clusterman.aws.cloud import AwsCloud
    from clusterman.aws.price_estimates import LIST_RATES_SOURCE

    if not isinstance(pool.cloud, AwsCloud):
        return
    kinds, book = [kind for group in groups for kind in group.types], pool.cloud.catalogue.prices
    guessed = {kind.name for kind in kinds if kind.estimated_price}
    guessed |= {i.type for group in groups for i in group.alive if i.estimated_price}
    unknown = {kind.name for kind in kinds if kind.price is None}
    cause, _, cure = (book.problem or "AWS lists no price").partition("; ")
    hint = f"{cure}, or set on_demand_prices" if cure else "set on_demand_prices"
    policy = pool.settings.policy
    matters = policy.max_hourly_cost is not None or policy.consolidation.enabled
    for names, state in ((guessed, f"estimated from {LIST_RATES_SOURCE}"), (unknown, "unknown")):
        if names:
            message = f"the prices of {some(sorted(names))} are {state}, because {cause}"
            yield (Level.WARN, message, hint) if matters else (Level.OK, message)
    if not (guessed or unknown):
        yield Level.OK, f"no instance type has an estimated or unknown price; prices are in {book.currency}"


def _matching(state: PoolState, settings: Settings) -> Results:
    members, policy = list(state.members()), state.policy
    orphans = [member.name for member in state.in_state(State.ORPHAN)]
    joined = [(member, member.node) for member in members if member.node]
    hint = "check that the kubeconfig is this cluster's, and that the kubelets set a provider id"
    if settings.mesos:
        hint = "check that mesos_master_fqdn is this cluster's, and that the agents use their private addresses"
    if orphans:
        consequence = "they will be terminated as orphans" if joined else "no instance matches one"
        yield Level.WARN if joined else Level.FAIL, f"{some(orphans)} match no node, and {consequence}", hint
    elif members and not joined:
        yield Level.WARN, "no instance has joined yet", f"run this again once they have booted, or {hint}"
    else:
        yield Level.OK, f"{len(joined)} of {count(len(members), 'instance')} match a node"
    by_address = [node.name for _, node in joined if node.instance_id is None]
    if by_address and not settings.mesos:
        yield Level.WARN, f"{some(by_address)} match only by address", "give the kubelets a --provider-id"
    key = policy.node_label_key
    if foreign := [node.name for _, node in joined if node.labels.get(key, policy.pool) != policy.pool]:
        fix = f"give them the attribute pool:{policy.pool}" if settings.mesos else f"label them {key}={policy.pool}"
        hint = f"{fix}, or name the pool as they do"
        yield Level.WARN, f"{some(foreign)} are labelled as another pool's, so they are never removed", hint


def _protection(groups: tuple[Group, ...]) -> Results:
    if exposed := [group.id for group in groups if any(not instance.shielded for instance in group.alive)]:
        command = "aws autoscaling update-auto-scaling-group --auto-scaling-group-name {}"
        yield (
            Level.WARN,
            f"{_have(exposed)} unprotected instances. clusterman does not need it, but if anything else lowers the "
            "desired capacity, AWS terminates busy nodes",
            _for_each(exposed, f"{command} --new-instances-protected-from-scale-in")
            + "  # and set-instance-protection for the running ones",
        )
    if groups and not exposed:
        yield Level.OK, "every instance has it"


def _rebalancing(groups: tuple[Group, ...]) -> Results:
    if active := [group.id for group in groups if group.rebalances]:
        command = "aws autoscaling suspend-processes --auto-scaling-group-name {} --scaling-processes AZRebalance"
        yield (
            Level.WARN,
            f"it is active in {some(active)}, so AWS may terminate undrained nodes, and only the fullest zones shrink",
            _for_each(active, command),
        )
    if groups and not active:
        yield Level.OK, "no group has it active across zones"


def _have(names: list[str]) -> str:
    return f"{some(names)} {'has' if len(names) == 1 else 'have'}"


def _for_each(names: list[str], command: str) -> str:
    """One line for a shell. `{}` in the command stands for a name."""
    if len(names) == 1:
        return command.format(shlex.quote(names[0]))
    return f"for group in {shlex.join(names)}; do " + command.format('"$group"') + "; done"


def _claims(groups: tuple[Group, ...], settings: Settings, others: OtherPools, together: Collection[PoolId]) -> Results:
    installation = others.installation
    # The instances of a direct group are tagged with their pool, so two pools may use the same name.
    ours, checked, clash = {group.id for group in groups if not group.direct}, 0, False
    for other in (other for cluster in installation.clusters for other in installation.pools(cluster)):
        if other == settings.pool:
            continue
        try:
            claimed = others.groups(other) if others.settings(other).aws.region == settings.aws.region else ()
        except ClustermanError as error:
            if other not in together:  # otherwise its own findings say so
                yield Level.WARN, f"the groups of {other} are unknown: {str(error).splitlines()[0]}", "run doctor on it"
            continue
        checked += 1
        if shared := sorted(ours & {group.id for group in claimed}):
            clash = True
            yield Level.FAIL, f"{other} also claims {some(shared)}", "take the group out of one pool's resource_groups"
    if not clash:
        yield Level.OK, f"no other pool claims these groups ({checked} checked)"


def _shared_pods(inputs: Inputs, others: OtherPools, together: Collection[PoolId]) -> Results:
    if not together and inputs.policy.cluster_limits.amounts:
        yield Level.WARN, LIMITS_IGNORED, "run it with --all-pools"
    if rivals := others.rivals(inputs.pool, inputs.snapshot.cluster, together):
        yield Level.WARN, overlap_warning(inputs.pool.pool, rivals), OVERLAP_HINT
    else:
        yield Level.OK, "no pool of another process can take the same pods"


def _other_autoscalers(inputs: Inputs) -> Results:
    pods = (pod for node in inputs.snapshot.cluster.nodes for pod in node.pods)
    running = {name for pod in pods for part, name in _OTHER_AUTOSCALERS.items() if part in pod.name}
    for name in sorted(running):
        yield (
            Level.WARN,
            f"{name} runs in this cluster",
            "a dry run is safe beside it; stop it for these nodes before going live",
        )
    if not running:
        yield Level.OK, "no pod of Cluster Autoscaler or Karpenter runs in the cluster"
