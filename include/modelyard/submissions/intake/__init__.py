"""From a valid submission to a pending one: check it against the settings, pin it, size it, record it."""
