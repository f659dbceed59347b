"""The Scheduler port for Mesos."""
