"""All that uses Airflow beyond its public interface. Each module says why."""
