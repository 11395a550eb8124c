"""Talk to a running Airflow over its REST API. Needs neither Airflow nor torch."""
