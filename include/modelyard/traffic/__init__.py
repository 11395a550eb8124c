"""What gateways share through the database: the routes, applications' keys, and the counts of their use."""
