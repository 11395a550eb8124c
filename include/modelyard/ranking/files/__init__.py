"""Read a file of battles."""
