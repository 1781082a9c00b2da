"""Files: bundles, states, and the text that people hand us."""
