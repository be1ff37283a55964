"""Two replicas, a synchronous standby and 32 writers under faults, and a checker for what they leave."""
