import pytest

from clusterman.core.cel.selecting import Match, match, required_driver
from clusterman.core.devices import Device

DEVICE = Device(
    "d", {"d/name": "NVIDIA A100", "d/index": 1, "d/shared": True}, {"d/version": "8.1.0"}, {"d/memory": 40 * 2**30}
)
A, MEMORY = "device.attributes['d']", "device.capacity['d'].memory"
CASES = {
    Match.YES: [
        f"{A}.name == 'NVIDIA A100' // a comment\n && {A}[\"index\"] > -1",
        f"{A}.name.lowerAscii().matches('^.*a100.*$')",
        f"{A}.name.matches('(?i)(a100|h100)')",
        f"{A}.absent || {A}.shared",
        f"{A}.shared || device.allowMultipleAllocations",
        "!has(device.attributes['other'].name)",
        f"{MEMORY} == quantity('40960Mi')",
        f"{A}.version.isGreaterThan(semver('8.1.0-rc.1'))",
        "semver('1.0.0-rc.10').isGreaterThan(semver('1.0.0-rc.9'))",
        f"cel.bind(a, {A}, a.index in [0, 1] ? a.shared : false)",
    ],
    Match.NO: [f"{A}.index == true", f"{A}.absent && false", f"{MEMORY}.compareTo(quantity('43G')) >= 0"],
    Match.FAILS: [f"{A}.absent", f"{A}.name", f"{A}.name > 1", f"{A}.absent || false"],
    Match.UNKNOWN: [
        "",
        "1 + 1 == 2",
        "1.5 > 1",
        "'open",
        "device.allowMultipleAllocations",
        f"{A}.exists(key, key == 'name')",
        f"{A}.absent || 1.5 > 1",
        f"{A}.name.matches('(a+)+b')",
        f"{A}.name.matches('.*.*.*.*.*b')",
        f"{MEMORY}.isLessThan(quantity('0.5'))",
        "(" * 400 + "true" + ")" * 400,
        "!" * 900 + "true",
    ],
}


@pytest.mark.parametrize(("selector", "result"), [(each, result) for result, cases in CASES.items() for each in cases])
def test_a_selector(selector, result):
    assert match([selector], DEVICE) is result


def test_one_selector_that_rules_a_device_out_is_enough():
    assert match(["1 + 1 == 2", "device.driver == 'other'"], DEVICE) is Match.NO


@pytest.mark.parametrize(
    ("selector", "driver"),
    [("'d' == device.driver && true", "d"), ("device.driver == 'd' || true", None), ("device.driver != 'd'", None)],
)
def test_the_driver_that_a_selector_requires(selector, driver):
    assert required_driver([selector]) == driver
