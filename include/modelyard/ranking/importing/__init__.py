"""Import a file of battles."""
