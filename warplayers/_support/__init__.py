"""What every part of the package may use: checks of arguments and arrays, optional imports, and rollouts."""
