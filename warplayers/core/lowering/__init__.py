"""Runs a launch from a compiled JAX program."""
