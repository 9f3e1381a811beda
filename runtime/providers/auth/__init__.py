"""Signing in to a provider with a key, a host's token or a cloud's credentials."""
