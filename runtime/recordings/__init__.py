"""Runs as files that stand alone, and running them again."""
