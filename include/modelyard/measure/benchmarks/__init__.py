"""Public benchmarks, which lm-evaluation-harness runs against a submission's service."""
