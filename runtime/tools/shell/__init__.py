"""The tools that run programs or describe the machine, and the sandbox that confines them."""
