"""`[warm]`: running a service once to keep what it compiles, and checking that it then compiles nothing."""
