"""Fixed cameras for the benchmarks: their footage, and how a stream of it is scored."""
