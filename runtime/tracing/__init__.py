"""OpenTelemetry spans, derived from a world's events. Nothing here loads unless it is asked for."""
