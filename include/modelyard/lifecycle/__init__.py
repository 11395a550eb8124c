"""What follows a deployment: operations, protections, names, caps, the scheduled pass and the reaper."""
