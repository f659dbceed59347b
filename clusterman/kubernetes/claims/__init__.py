"""Volume claims and device claims: reads what they refer to, and works out what each pod asks of a node."""
