"""Whatever touches the outside: models, tools, stores, the terminal and the network."""
