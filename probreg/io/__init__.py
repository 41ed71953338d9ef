"""Convert a file or a frame to a table, with a record of how each line was classified."""
