"""Rounds of chat requests that prove a new service healthy."""
