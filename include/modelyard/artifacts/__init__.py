"""A submission's quantized files: where they are, who refers to them, and when they are deleted."""
