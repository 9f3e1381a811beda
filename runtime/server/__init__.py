"""The HTTP API and the console. `export` and what it imports work without the `server` extra."""
