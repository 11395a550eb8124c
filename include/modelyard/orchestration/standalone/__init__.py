"""Airflow on one machine: a single run with no server, or a small one in the background."""
