"""Release 0.1.0's interface. Later releases may add to it, and may neither remove nor change any of it."""

import contextlib
import json

import msgspec
import pytest
import typer

from clusterman.cli.app import app
from clusterman.config.loading import load_settings
from clusterman.config.schema import PoolFile
from clusterman.config.signal_schema import BUILT_IN
from clusterman.core.reasons import ReasonCode
from tests.release import scene, surface
from tests.release.surface import fixture, lost, released


def settings_in(directory):
    return load_settings(scene.install(directory), "prod", "web", None, None, ())


@pytest.fixture(scope="module")
def instances(tmp_path_factory):
    return scene.instances(settings_in(tmp_path_factory.mktemp("instances")))


@pytest.fixture(scope="module")
def commands():
    return surface.command_facts(typer.main.get_command(app))


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    return scene.served_facts(tmp_path_factory.mktemp("served"))


@pytest.mark.parametrize("path", fixture("python.json"))
def test_a_python_name_keeps_its_path_parameters_and_members(path, instances):
    thing = released(path)
    assert lost(fixture("python.json")[path], surface.python_facts(thing, instances.get(thing))) == []


@pytest.mark.parametrize("module", ["clusterman", "clusterman.signals"])
def test_a_package_keeps_its_exports(module):
    names = [path.partition(":")[2] for path in fixture("python.json") if path.startswith(f"{module}:")]
    assert lost(names, released(module).__all__) == []


@pytest.mark.parametrize("name", fixture("protocols.json"))
def test_a_protocol_asks_nothing_new_of_its_implementations(name):
    demands = surface.protocol_demands(released(f"clusterman.ports:{name}"))
    assert [demand for demand in demands if demand not in fixture("protocols.json")[name]] == []


def test_the_wiring_builds_an_autoscaler_that_scales_and_records(tmp_path):
    world, settings = scene.busy_world(), settings_in(tmp_path)
    adapters = released("clusterman.cli.wiring:Adapters")(settings)
    adapters.cloud, adapters.scheduler = world.cloud, world.cluster
    manager = released("clusterman:PoolManager")(adapters.cloud, adapters.scheduler, clock=world)

    class Own(released("clusterman:Autoscaler")):
        pass

    build = released("clusterman.cli.wiring:build_autoscaler")
    with contextlib.closing(build(Own, adapters.settings, manager, adapters.store)) as autoscaler:
        record = autoscaler.run(finish_removals=True)
    assert isinstance(autoscaler, Own)
    assert record.ok
    assert record.max_capacity == 20
    assert "node-003" not in world.cluster.nodes
    assert adapters.store.records(0, world.now(), 10)[0].timestamp == record.timestamp


def test_the_wiring_builds_real_adapters(tmp_path):
    with scene.StandIn(tmp_path):
        adapters = released("clusterman.cli.wiring:Adapters")(settings_in(tmp_path))
        assert adapters.scheduler.cluster().nodes == ()
        assert isinstance(adapters.manager(), released("clusterman:PoolManager"))
        assert lost(surface.public_names(released("clusterman.ports:Cloud")), dir(adapters.cloud)) == []


@pytest.mark.parametrize("command", fixture("commands.json"))
def test_a_command_keeps_its_flags(command, commands):
    assert lost(fixture("commands.json")[command], commands[command]) == []


@pytest.mark.parametrize("file", fixture("config.json"))
def test_a_config_file_keeps_its_keys_and_defaults(file):
    assert lost(fixture("config.json")[file], surface.schema_facts(json.loads(scene.run("schema", file)))) == []


def test_the_default_that_the_schema_does_not_show():
    assert PoolFile().non_batch_framework_prefixes == ["marathon"]


@pytest.mark.parametrize("name", fixture("signals.json"))
def test_a_built_in_signal_keeps_its_parameters_and_defaults(name):
    assert lost(fixture("signals.json")[name], surface.schema_facts(msgspec.json.schema(BUILT_IN[name]))) == []


@pytest.mark.parametrize("command", fixture("outputs.json"))
def test_a_command_keeps_its_json_fields(command, tmp_path):
    assert lost(fixture("outputs.json")[command], scene.output_facts(command, tmp_path)) == []


@pytest.mark.parametrize("part", ["routes", "metrics"])
@pytest.mark.parametrize("daemon", fixture("served.json"))
def test_a_daemon_keeps_what_it_serves(daemon, part, served):
    assert lost(fixture("served.json")[daemon][part], served[daemon][part]) == []


def test_every_reason_code_remains():
    assert lost(fixture("reason_codes.json"), list(ReasonCode)) == []
