"""The Scheduler port on a Mesos master."""
