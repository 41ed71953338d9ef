"""Build a validated design from a file, a frame or arrays."""
