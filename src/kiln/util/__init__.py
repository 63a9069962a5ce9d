"""What any program needs: errors, files, processes and progress output."""
