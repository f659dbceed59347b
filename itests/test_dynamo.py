import pytest

from acceptance.lab.aws import REGION
from clusterman import PoolId
from clusterman.aws.dynamo.requests import IN_A_CYCLE, Tables
from clusterman.aws.dynamo.setting_up import create_tables
from clusterman.aws.dynamo.store import DynamoStore
from clusterman.aws.session import Session
from itests.store_contract import *
from tests.builders import *

POOL = PoolId("simulated", "default")
STATE = "clusterman_cluster_state"


class Clock:
    def __init__(self):
        self.time, self.sleeps = 0, []

    def now(self):
        return self.time

    def sleep(self, seconds):
        self.sleeps.append(seconds)
        self.time += seconds


@pytest.fixture(scope="module")
def session(moto_server):
    return Session(REGION, moto_server.door.url)


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def tables(moto, session, clock):
    # A busy machine must not pass for an unreachable table.
    tables = Tables(STATE, session, session, clock, structs.replace(IN_A_CYCLE, seconds=30))
    list(create_tables(tables))
    moto.door.calls.clear()
    return tables


@pytest.fixture
def store(tables, clock):
    return DynamoStore(tables, POOL, clock)
