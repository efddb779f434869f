"""Nets, solvers, blobs and layers as Python sees them, on top of the compiled module `_core`."""
