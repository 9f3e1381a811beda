"""Tools that do I/O. The tools that only change an agent's state are in `systems.tools`."""
