"""Does what the stack asked for import? Each package alone, all together, and as another UID."""
