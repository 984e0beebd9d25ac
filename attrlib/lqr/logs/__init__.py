"""Files to `Trajectories`."""
