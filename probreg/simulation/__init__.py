"""Repeated sampling from a known truth."""
