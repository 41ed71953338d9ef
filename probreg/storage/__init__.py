"""The model file format: its schema, the preparation of its data, and saving."""
