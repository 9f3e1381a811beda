"""The commands of `tickwork`, with one module for each group of them."""
