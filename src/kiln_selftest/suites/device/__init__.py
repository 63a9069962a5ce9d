"""What only the accelerator can show. Every check has one body for all vendors."""
