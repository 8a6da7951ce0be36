"""What a user sees of each built-in layer, written once for all three frameworks. Nothing here imports one."""
