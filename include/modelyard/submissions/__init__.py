"""The JSON that names a model: its fields, how it is read, and the id that it gets."""
