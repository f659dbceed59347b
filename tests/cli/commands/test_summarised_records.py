import pytest

from tests.support.builders import *
from tests.support.in_process import Site, records


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path, 30, minutes_ago=5)
    run_on(site.world, nodes(site.world), 0.1, protection="is precious")
    site.cycles = minutes(site.world, 3)
    site.counted = site.cycles[-1].kept[-1].node
    return site


def test_why_counts_the_kept_nodes_that_the_record_does_not_name(site):
    assert "and 27 more: protected" in site("why").stdout


def test_why_at_finds_the_record_that_names_a_counted_node(site):
    (found,) = records(site("why", f"node/{site.counted}", "--at", site.cycles[-1].time, "--json"))
    assert found["fate"] == "kept"
    assert "is precious" in found["reasons"][0]["message"]
    assert f"as last recorded at {site.cycles[0].time}" in found["summary"]


def test_history_shows_when_a_node_began_to_be_kept(site):
    assert [record["time"] for record in records(site("history", "--node", site.counted, "--json"))] == [
        site.cycles[0].time
    ]
