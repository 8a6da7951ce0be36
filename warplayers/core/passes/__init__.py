"""Rewritings of a unit. Each takes IR and gives IR."""
