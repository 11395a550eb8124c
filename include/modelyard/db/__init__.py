"""The connection, the tables and the migrations. Each feature has its own queries."""
