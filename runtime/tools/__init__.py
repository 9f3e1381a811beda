"""Tools that do I/O. Those that only change an agent are systems."""
