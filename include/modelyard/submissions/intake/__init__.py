"""From a valid submission to a pending one: check it against the site, pin it, size it, record it."""
