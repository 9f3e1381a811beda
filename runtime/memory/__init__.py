"""Shared regions: reading them for agents, checking them for a run, and the host's access."""
