"""Replacing a set of nodes by a cheaper set, one stored command at a time. Start with step.py."""
