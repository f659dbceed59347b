"""Direct groups: instances that are launched with CreateFleet and belong to no AWS group."""
