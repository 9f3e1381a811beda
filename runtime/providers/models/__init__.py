"""Facts about models: their windows, prices, API rules and the files that they take."""
