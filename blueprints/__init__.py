"""The blueprint language: its schema, loader, lint and writer, and the bundled blueprints."""
