"""Container engines. Only this package talks to one: `base.Engine` is the interface, and `connect` picks it."""
