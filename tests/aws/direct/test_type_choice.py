import pytest

from clusterman.aws.direct.type_choice import chosen_types
from clusterman.aws.instance_types import TypeFacts
from clusterman.core.discovery import DirectSpec
from clusterman.core.groups import InstanceType

FACTS = {
    "c6a.large": {},
    "c6a.metal": {"metal": True},
    "c7i-flex.large": {},
    "m4.large": {},
    "m6a.xlarge": {},
    "m6g.large": {"architecture": "arm64"},
    "t3.large": {"burstable": True},
    "g5.xlarge": {"accelerated": True},
    "i4i.large": {},
}
TYPES = {name: TypeFacts(InstanceType(name), **{"architecture": "amd64", **own}) for name, own in FACTS.items()}


@pytest.mark.parametrize(
    ("patterns", "excluded", "architecture", "expected"),
    [
        (["*"], [], "amd64", {"c6a.large", "m6a.xlarge"}),
        (["*"], [], "arm64", {"m6g.large"}),
        (["*.large"], [], "amd64", {"c6a.large"}),
        (["*", "g5.*", "t3.large"], ["m*"], "amd64", {"c6a.large", "g5.xlarge", "t3.large"}),
        (["c*"], [], "amd64", {"c6a.large", "c7i-flex.large"}),
        (["c6a.metal", "m6g.large"], [], "amd64", {"c6a.metal"}),
    ],
)
def test_the_types_that_patterns_stand_for(patterns, excluded, architecture, expected):
    spec = DirectSpec(instance_types=tuple(patterns), excluded_types=tuple(excluded))
    assert chosen_types(spec, TYPES, architecture) == expected
