"""Passes that leave one form of each thing."""
