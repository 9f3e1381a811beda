"""Running the same cases on several blueprints and models, and scoring the results."""
