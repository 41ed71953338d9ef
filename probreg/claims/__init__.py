"""Textbook claims and users' own, checked by simulation."""
