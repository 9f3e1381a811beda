"""What happens in a tick: synchronous functions with no I/O, clock or randomness."""
