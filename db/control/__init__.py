"""The writes that steer a Run, each of which reaches into several parts of its work."""
