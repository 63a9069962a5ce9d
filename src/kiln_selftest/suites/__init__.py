"""The checks. `test_some_name` in a job of tier T is the check `T.some-name`."""
