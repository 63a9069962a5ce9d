"""What each id in kiln's output means."""
