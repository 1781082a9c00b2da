"""The published methods, a file for each paper."""
