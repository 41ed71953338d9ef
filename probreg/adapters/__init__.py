"""One adapter for each back end, which translates its native result into a common interface."""
