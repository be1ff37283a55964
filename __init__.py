"""Runroster: the system of record for teams of agents."""
