"""The machine that the engine runs on: its cards, their driver, and how a container gets them."""
