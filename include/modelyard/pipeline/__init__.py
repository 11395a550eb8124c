"""What each task does, as plain functions of a site and a job. Each is safe to repeat."""
