"""One module for each task of the graph, in plain functions without Airflow. Each is safe to repeat."""
