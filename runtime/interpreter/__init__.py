"""Running the scripts that models write, in the Monty interpreter."""
