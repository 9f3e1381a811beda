"""`doctor --live`: a few small runs, which test what Tickwork assumes of a provider."""
