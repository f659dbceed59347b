import pytest

from tests.support.lab import Lab

# A worker takes one file at a time. The slowest start first, so that no worker is left running alone at the end.
SLOWEST = [
    "operating",
    "cases",
    "recycling",
    "daemon",
    "survival",
    "scaling",
    "estate",
    "oracle",
    "install",
    "eks",
    "pages",
    "failures",
    "deploy",
]


def pytest_collection_modifyitems(items):
    turns = {f"test_{name}.py": turn for turn, name in enumerate(SLOWEST)}
    items.sort(key=lambda item: turns.get(item.path.name, len(turns)))


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


@pytest.fixture
def lab(servers):
    servers.reset()
    yield servers
    servers.stop_daemons()
    servers.kubelets.sync()
    assert servers.aws.door.beyond_the_iam_policy() == set()
    assert servers.kubelets.harm == [], "an instance ended while it ran pods"
