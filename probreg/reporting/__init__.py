"""Results, their documents, and a renderer for each output format. It contains no statistics."""
