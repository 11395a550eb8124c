"""What is measured of a served model. Each package owns its settings, its logic and its rows."""
