"""The world and all I/O: providers, tools, the store, the command line and the server."""
