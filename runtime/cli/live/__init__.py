"""What a person sees and types at the terminal while a run is going."""
