# Built from the folder that stage.py assembles. The base image installs requirements.txt and copies the project.
FROM astrocrpublic.azurecr.io/runtime:3.3-9-python-3.12

ENV PYTHONPATH=/usr/local/airflow/include:/usr/local/airflow

# A new submission may wait this long for its DAG.
ENV AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL=10
# Each of a submission's tasks may wait this long for the scheduler to notice it.
ENV AIRFLOW__SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME=0.3
# Or a deferred task that resumes quickly may spend a retry: see docs/on-call.md.
ENV AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL=1
