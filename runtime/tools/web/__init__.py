"""The tools that fetch and search web pages."""
