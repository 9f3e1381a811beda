"""Read-only accounts of a run, worked out from its journal for every front end."""
