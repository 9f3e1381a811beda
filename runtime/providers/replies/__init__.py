"""Turning what any model wrote into a reply that the engine can act on."""
