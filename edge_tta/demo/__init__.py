"""The demo: a shift comes and goes, and the frozen and adapted models answer side by side."""
