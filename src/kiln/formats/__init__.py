"""The files and names that kiln stores and exchanges, as typed values."""
