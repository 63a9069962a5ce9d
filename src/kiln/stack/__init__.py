"""Stacks: their files, the vendor data under them, and the rules over them."""
