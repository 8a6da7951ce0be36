"""Writes a kernel that passes/lanes has vectorised. include/lanes.h has what the C++ builds on."""
