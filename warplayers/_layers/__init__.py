"""The logic that the layers of all three frameworks share. Nothing here imports one."""
