"""Model providers, and the gateway through which every model call passes."""
