import inspect
import typing

import msgspec

from clusterman import errors, ports

PROTOCOLS = (ports.Clock, ports.Cloud, ports.Scheduler, ports.Inbox, ports.Store)
STORED_WHOLE = (ports.Memory, ports.Record)


def our_types(hint):
    for argument in typing.get_args(hint):
        yield from our_types(argument)
    if inspect.isclass(hint) and hint.__module__.startswith("clusterman"):
        yield hint
        if issubclass(hint, msgspec.Struct) and hint not in STORED_WHOLE:
            for field in typing.get_type_hints(hint).values():
                yield from our_types(field)


def test_every_type_that_an_adapter_receives_or_builds_is_exported():
    methods = [method for protocol in PROTOCOLS for method in vars(protocol).values() if inspect.isfunction(method)]
    used = {kind for method in methods for hint in typing.get_type_hints(method).values() for kind in our_types(hint)}
    assert ports.Toleration in used
    assert used - {getattr(ports, name) for name in ports.__all__} == set()


def test_every_error_that_the_docstrings_name_is_exported():
    docs = [ports.__doc__, *(each.__doc__ for protocol in PROTOCOLS for each in (protocol, *vars(protocol).values()))]
    named = {name for name in vars(errors) if name.endswith("Error") and any(name in (doc or "") for doc in docs)}
    assert "SettlingError" in named
    assert named - set(ports.__all__) == set()
