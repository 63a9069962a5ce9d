"""Known vulnerabilities in an image or a lock, by osv-scanner and an offline copy of OSV's export."""
