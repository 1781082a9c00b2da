"""Lowering for CPUs."""
