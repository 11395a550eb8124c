"""The reply check, which stops a broken model before it is deployed."""
