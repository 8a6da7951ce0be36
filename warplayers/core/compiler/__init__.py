"""Turns a Warp kernel into C++ that runs any range of its threads, forward or in reverse."""
