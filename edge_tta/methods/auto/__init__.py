"""`auto`, the default: EATA and ASR behind a gate that makes them safe for a camera."""
