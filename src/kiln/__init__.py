"""The builder behind the `kiln` command. Its interface is the command line; every module here is private."""

__version__ = "0.2.0"
