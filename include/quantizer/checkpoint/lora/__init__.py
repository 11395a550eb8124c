"""Merging a LoRA adapter into its base. `quantizer.adapters` stores one by itself instead."""
