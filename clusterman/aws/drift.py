"""Whether an instance is still what its group would launch."""

from msgspec import structs

from clusterman.core.groups import Instance


def with_drift(instance: Instance, image: str, template: str, known_at: float) -> Instance:
    """`image` and `template` are what the group would have launched at `known_at`. An unknown one shows no drift."""
    if instance.launched is None or instance.launched > known_at:
        return instance  # it may come from a newer version than the one that we know
    if image and instance.image and instance.image != image:
        return structs.replace(instance, drift=f"it runs {instance.image}, and its group now launches {image}")
    if template and instance.template and instance.template != template:
        cause = f"it was launched from {instance.template}, and its group now uses {template}"
        return structs.replace(instance, drift=cause)
    return instance
