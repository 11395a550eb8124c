"""The `local` platform: jobs and services are processes on this machine."""
