"""A model's life after it is deployed: operations, protections, names, caps, the scheduled pass and the reaper."""
