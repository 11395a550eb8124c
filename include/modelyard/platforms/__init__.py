"""Where jobs and services run. `interface` is all that the rest of Modelyard knows of it."""
