"""The agents' logic. A system never waits, and knows the outside only through its `Tick`."""
