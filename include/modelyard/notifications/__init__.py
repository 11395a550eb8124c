"""Events, and which notifiers have yet to receive them. Airflow does the sending."""
