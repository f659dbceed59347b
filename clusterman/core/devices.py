"""Devices that drivers publish for dynamic resource allocation (DRA), and what claims ask of them."""

from collections.abc import Mapping

from msgspec import Struct

from clusterman.core.selectors import NodeAffinity


class Device(Struct, frozen=True, omit_defaults=True):
    """Every key is qualified with its domain, as in `gpu.nvidia.com/productName`."""

    driver: str
    attributes: Mapping[str, str | int | bool] = {}
    versions: Mapping[str, str] = {}  # the attributes that are semantic versions
    capacity: Mapping[str, int] = {}


class DeviceRequest(Struct, frozen=True, omit_defaults=True):
    device_class: str
    selectors: tuple[str, ...] = ()  # in CEL: those of the class, and then its own
    count: int | None = 1  # None is every device that matches
    driver: str = ""  # empty if it is not known, or if there are several
    admin: bool = False  # it may use a device that is taken, and takes none
    # Each constraint's number within the pod, and the attribute in which all of its devices must agree.
    constraints: tuple[tuple[int, str], ...] = ()
    # The nodes that can reach a free device outside them. There the request is taken to be met.
    reach: NodeAffinity = ()


# The first that can be met is used.
Alternatives = tuple[DeviceRequest, ...]
