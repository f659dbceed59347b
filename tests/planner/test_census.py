"""Packings on the same nodes share one count of the running pods."""

from clusterman.core.nodes import Cluster, Node
from clusterman.core.pods import PodTerm
from clusterman.core.selectors import HOSTNAME, selector_of
from clusterman.planner.fit.topology import Topology
from clusterman.simulator.cluster import make_pod

WEB = (PodTerm(HOSTNAME, selector_of({"app": "web"}), ("default",)),)
CLUSTER = Cluster(tuple(Node(name, labels={HOSTNAME: name}, pods=(make_pod("web"),)) for name in "ab"))


def changed(*, tally_first):
    topology = Topology(CLUSTER)
    if tally_first:
        topology.tally(HOSTNAME, WEB)
    topology.drop_site("a")
    topology.place(make_pod("web"), CLUSTER.nodes[1])
    topology.add_site(Node("c", labels={HOSTNAME: "c"}, pods=(make_pod("web", labels={"app": "web", "new": "1"}),)))
    return topology.tally(HOSTNAME, WEB).pods


def test_changes_count_before_and_after_the_first_tally():
    assert changed(tally_first=False) == {"b": 2, "c": 1}
    assert changed(tally_first=True) == {"b": 2, "c": 1}


def test_one_packing_does_not_change_what_another_sees():
    changed(tally_first=True)
    assert Topology(CLUSTER).tally(HOSTNAME, WEB).pods == {"a": 1, "b": 1}
