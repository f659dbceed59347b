"""Signals that ask a real Prometheus and moto's SQS, and their replay."""

import json

import boto3
import yaml

from tests.support.lab import aws
from tests.support.lab.processes import TOOLS, free_port, wait_for


def test_prometheus_missing_data_is_never_zero(lab, tmp_path):
    lab.add_group(2)
    address = f"127.0.0.1:{free_port()}"
    jobs = [{"job_name": "self", "scrape_interval": "1s", "static_configs": [{"targets": [address]}]}]
    (tmp_path / "p.yaml").write_text(yaml.safe_dump({"scrape_configs": jobs}))
    flags = (
        f"--config.file={tmp_path}/p.yaml",
        f"--storage.tsdb.path={tmp_path}/data",
        f"--web.listen-address={address}",
    )
    lab.processes.start("prometheus", TOOLS / "prometheus", *flags)

    def answer(query, **more):
        lab.configure(
            autoscale_signal={"type": "prometheus", "parameters": {"url": f"http://{address}", "cpus": query, **more}}
        )
        return json.loads(lab.command("signal", "test", *lab.pool_arguments, "--json").stdout.splitlines()[0])

    try:
        assert wait_for(lambda: answer("sum(up) * 28")["request"], "a scrape")["cpus"] == 28
        for query, words in [
            ("nothing", "no finite value"),
            ("up * 0 / 0", "no finite value"),
            ('{__name__=~"go_.*"}', "sum()"),
        ]:
            assert words in answer(query)["error"]
        assert wait_for(lambda: answer("up offset 4s")["request"], "an old sample")["cpus"] == 1
        assert "last 2 s" in answer("up offset 4s", max_age_seconds=2)["error"]
        assert (lab.once(status=1)["removals"], lab.aws.desired()) == ([], 2)
    finally:
        lab.processes.stop("prometheus")


def test_a_queue_scales_the_pool_and_its_recording_replays(lab):
    lab.add_group(1)
    sqs = boto3.client("sqs", region_name=aws.REGION, endpoint_url=lab.aws.url)
    url = sqs.create_queue(QueueName="jobs")["QueueUrl"]
    for n in range(7):
        sqs.send_message(QueueUrl=url, MessageBody=str(n))
    sqs.receive_message(QueueUrl=url, VisibilityTimeout=600)
    simulate = "simulate", *lab.pool_arguments, "--json", "--join-delay-params", "0", "0"
    queue = {"type": "queue", "period_minutes": 0.1, "parameters": {"url": url, "cpus": 2}}

    lab.configure()
    for _ in range(2):
        lab.once("--dry-run")
    lab.configure(autoscale_signal=queue)
    assert "needs its recording, the application metric default,signal.queue" in lab.command(*simulate).stderr
    assert "asks for   14 cpus" in lab.command("signal", "test", *lab.pool_arguments).stdout
    began = lab.once()["time"]
    assert lab.aws.desired() == 5
    wait_for(lambda: lab.once()["time"] > began, "a later cycle")
    result = lab.command(*simulate, "--start-time", began, "--timeline", lab.directory / "t.csv")
    assert result.returncode == 0, result.stderr
    assert (lab.directory / "t.csv").read_text().splitlines()[1].split(",")[1] == "5"
