"""``select``: feature selection on existing trajectories or arrays."""
