"""What to quantize in each architecture. Only `definition` and `describe` import torch."""
