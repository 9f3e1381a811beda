"""Typed data: regions, entries, markers, jobs and events, and the fold that ties them."""
