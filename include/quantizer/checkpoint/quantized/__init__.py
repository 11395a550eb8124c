"""Sources that are already quantized: which format they have, and their weights as floats again."""
