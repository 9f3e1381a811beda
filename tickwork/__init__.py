"""A durable, cache-friendly runtime for LLM agents."""
