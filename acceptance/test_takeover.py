"""From Clusterman's files, and tables filled as it fills them, to pools that scale."""

import json
import shutil
import string
import time
from pathlib import Path

import boto3
import pytest

from tests.support.lab import aws, kube
from tests.support.lab.mesos import Master
from tests.support.signal_server import SignalServer

STATE, APP = "clusterman_cluster_state", "clusterman_app_metrics"


class Installation:
    def __init__(self, lab, directory):
        self._lab, self._directory = lab, directory
        shutil.copytree(Path(__file__).parent / "installation", directory)
        (directory / "keys.json").write_text(json.dumps({"accessKeyId": "testing", "secretAccessKey": "testing"}))
        self._service = string.Template((directory / "clusterman.yaml").read_text())
        self.point_at("127.0.0.1:9")
        session = boto3.Session("testing", "testing", region_name=aws.REGION)
        self.tables = session.resource("dynamodb", endpoint_url=lab.aws.url)
        self._create(STATE, {"state": "S", "entity": "S"})
        for name in ("clusterman_system_metrics", "clusterman_metadata"):
            self._create(name, {"key": "S", "timestamp": "N"})
        self._create(APP, {"key": "S", "timestamp": "N"}, {"gsi_partition": "N", "app_timestamp": "S"})

    def point_at(self, master):
        places = {
            "endpoint": self._lab.aws.door.url,
            "kubeconfig": self._lab.kubeconfig("clusterman"),
            "master": master,
        }
        (self._directory / "clusterman.yaml").write_text(self._service.substitute(places))

    def _create(self, name, keys, index=None):
        def schema(attributes):
            return [{"AttributeName": a, "KeyType": k} for a, k in zip(attributes, ("HASH", "RANGE"), strict=True)]

        lookup = {"IndexName": "metrics_key_lookup", "Projection": {"ProjectionType": "KEYS_ONLY"}}
        self.tables.create_table(
            TableName=name,
            KeySchema=schema(keys),
            AttributeDefinitions=[{"AttributeName": a, "AttributeType": t} for a, t in (keys | (index or {})).items()],
            BillingMode="PAY_PER_REQUEST",
            **({"GlobalSecondaryIndexes": [lookup | {"KeySchema": schema(index)}]} if index else {}),
        )

    def put(self, table, **item):
        self.tables.Table(table).put_item(Item=item)

    def items(self, table):
        return self.tables.Table(table).scan()["Items"]

    def run(self, *arguments):
        service, pools = self._directory / "clusterman.yaml", self._directory
        result = self._lab.command(
            "--env-config-path", service, *arguments, "--cluster", "lab", "--cluster-config-directory", pools
        )
        assert result.returncode == 0, result.stderr + result.stdout
        return result.stdout

    def once(self, *arguments):
        return json.loads(self.run("autoscale", "--once", "--json", *arguments))


@pytest.fixture
def installation(lab, tmp_path):
    return Installation(lab, tmp_path / "config")


def test_a_pool_of_a_group_and_a_spot_fleet_honours_a_stored_pause_and_offset(lab, installation):
    lab.add_group(1)
    fleet = lab.aws.add_spot_fleet(1, tags={"team": "compute"})
    lab.kubelets.shapes[fleet] = {"labels": {kube.POOL_LABEL: "default"}}
    lab.aws.s3.create_bucket(Bucket="fleets", CreateBucketConfiguration={"LocationConstraint": aws.REGION})
    listed = {"cluster_autoscaling_resources": {"aws_spot_fleet_request": {"id": fleet, "pool": "default"}}}
    lab.aws.s3.put_object(Bucket="fleets", Key="lab/default.json", Body=json.dumps(listed))
    lab.kubelets.sync()
    lab.add_pods(kube.pod("a", "2800m"), kube.pod("b", "2800m"))
    now, entity = int(time.time()), "lab.default.kubernetes"
    installation.put(STATE, state="autoscaler_paused", entity=entity, timestamp=now, expiration_timestamp=now + 900)
    installation.put(STATE, state="autoscaler_capacity_offset", entity=entity, timestamp=now, offset=4)

    def sizes():
        return lab.aws.desired(), lab.aws.desired(fleet)

    assert (installation.once()["paused"], sizes()) == (True, (1, 1))
    installation.run("enable", "--pool", "default", "--scheduler", "kubernetes")
    assert "autoscaler_paused" not in {item["state"] for item in installation.items(STATE)}
    grown = installation.once()
    assert grown["wanted_target"] == 6
    assert sizes() == (1, 5), "spot is cheaper"
    assert grown["hourly_cost"] == 0.192
    assert grown["unpriced_instances"] == 1, "moto's spot price is too low to be believed"

    lab.kubelets.sync()
    lapsed = {"timestamp": now - 60, "expiration_timestamp": now - 1}
    installation.put(STATE, state="autoscaler_capacity_offset", entity=entity, offset=4, **lapsed)
    assert (len(installation.once()["removals"]), sizes(), len(lab.running())) == (4, (1, 1), 2)
    assert len(installation.run("history", "--json").splitlines()) == 3
    assert not list(Path(lab.env["XDG_STATE_HOME"]).rglob("*.db")), "the four tables are all that is needed"


def test_a_mesos_pool_follows_its_external_signal_on_the_stored_metrics(lab, installation):
    tags = {"puppet:role::mesos": json.dumps({"pool": "batch", "paasta_cluster": "lab"})}
    (instance,) = lab.aws.add_group("agents", 1, tags=tags)
    (reservation,) = lab.aws.ec2.describe_instances(InstanceIds=[instance])["Reservations"]
    now = int(time.time())
    for key, partition in (("batch,jobs.waiting", 7), ("batch,other", 2)):
        installation.put(APP, key=key, timestamp=now, value=12, gsi_partition=partition, app_timestamp=f"batch,{now}")
    installation.put(STATE, state="autoscaler_capacity_offset", entity="lab.batch.mesos", timestamp=now, offset=1)
    with Master() as master, SignalServer("@batch-Backlog-batch-socket") as signal:
        master.add_agent(reservation["Instances"][0]["PrivateIpAddress"], attributes={"pool": "batch"})
        installation.point_at(master.address)
        signal.ask(cpus=8.4)
        record = installation.once("--pool", "batch")
    assert (record["scheduler"], record["signal"], lab.aws.desired("agents")) == ("mesos", "Backlog", 4)
    assert json.loads(signal.payloads[0])["metrics"] == {"jobs.waiting": [[now, 12]]}


def test_collect_gathers_history_that_simulate_can_use(lab, tmp_path):
    lab.add_group(3)
    lab.add_pods(kube.pod("a", "2"))
    pool = lab.configure(service={"batches": {"cluster_metrics": {"run_interval_seconds": 1}}})
    price = (
        "<DescribeSpotPriceHistoryResponse><spotPriceHistorySet><item><instanceType>m5.xlarge</instanceType>"
        "<spotPrice>3600</spotPrice><availabilityZone>us-west-2a</availabilityZone>"
        f"<timestamp>{time.strftime('%FT%TZ', time.gmtime(time.time() - 3600))}</timestamp>"
        "</item></spotPriceHistorySet></DescribeSpotPriceHistoryResponse>"
    )
    lab.aws.door.spoil["DescribeSpotPriceHistory"] = lambda call: (200, price)  # moto's is from 2006
    before = len(lab.audited())
    collector = lab.daemon("collect", *pool[:4])
    collector.wait_for(lambda: collector.log().count("2 of 12 cpus allocated") >= 3, "three rounds")
    assert (collector.terminate(), collector.log().count("1 spot price of m5.xlarge")) == (0, 1)
    assert (lab.aws.door.writes(), {verb for verb, _ in lab.audited()[before:]}) == ([], {"list", "watch"})

    node = "cpus=4,mem=16000,instance_type=m5.xlarge,zone=us-west-2a"
    simulated = lab.command("simulate", *pool, "--node", node, "--json")
    assert simulated.returncode == 0, simulated.stderr
    summary = json.loads(simulated.stdout)
    assert (summary["idle_share"], summary["cost"]) == (0.5, pytest.approx(3600 * summary["node_hours"], rel=0.01))
