"""Chat for applications, apart from Airflow. The web plugin shares its limits and its way of answering failures."""
