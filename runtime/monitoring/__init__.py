"""A world's health, and its OpenTelemetry spans and metrics, which load only if asked for."""
