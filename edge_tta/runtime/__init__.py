"""Running a bundle's graphs: the engine, and each kind of device."""
