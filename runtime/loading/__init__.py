"""Finding a run's blueprints, and binding them to this process's tools, models and config."""
