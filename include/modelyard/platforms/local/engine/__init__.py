"""A small CPU server that speaks vLLM's API. Run it as `python -m modelyard.engine`."""
