"""Turns an image model into a bundle that adapts on a device."""

from .exporter import export

__all__ = ["export"]
