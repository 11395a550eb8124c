"""Load measurements of an OpenAI-compatible server. `sweep.run_sweep` is the way in."""
