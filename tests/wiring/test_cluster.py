from clusterman.config.installation import Installation
from clusterman.wiring.cluster import cluster_pools

GROUP = "resource_groups: [{asg: {name: a}}]\n"


def test_pools_share_clients_and_a_broken_one_is_left_out(tmp_path, caplog):
    (tmp_path / "clusterman.yaml").write_text("clusters: {prod: {aws_region: us-west-2}}")
    (tmp_path / "prod").mkdir()
    files = {
        "a": "autoscaling: {setpoint: 70}",
        "b": GROUP,
        "c": GROUP,
        "d": GROUP + "safe_to_evict_key: example.com/ok",
    }
    for name, text in files.items():
        (tmp_path / f"prod/{name}.kubernetes").write_text(text)
    (b, c, d), all_loaded = cluster_pools(Installation(tmp_path / "clusterman.yaml", None), "prod", None, watch=False)
    assert not all_loaded
    assert "pool a is left out" in caplog.text
    assert b.session is c.session is d.session
    assert b.scheduler is c.scheduler
    assert d.scheduler is not b.scheduler
