# Stand-ins for the images that a registry would give us. Like the real ones, they have no compiler.
ARG BASE

# For python:3.12-slim, on a minimal Debian. The virtual environment hides Debian's own Python packages.
FROM ${BASE} AS python-base
ENV PATH=/usr/local/bin:/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin LANG=C.UTF-8
RUN python3 -m venv /usr/local && pip install --no-cache-dir --upgrade pip

# For apache/airflow:slim, which keeps Airflow in a virtual environment that its user owns.
FROM ${BASE} AS airflow-base
ARG AIRFLOW
RUN useradd --uid 50000 --gid 0 --create-home airflow && install -d -o airflow -m 775 /opt/airflow /opt/airflow/dags
USER 50000
WORKDIR /opt/airflow
ENV AIRFLOW_VERSION=${AIRFLOW} AIRFLOW_HOME=/opt/airflow HOME=/home/airflow PATH=/home/airflow/.local/bin:${PATH}
RUN python -m venv /home/airflow/.local \
    && pip install --no-cache-dir --upgrade pip \
    && pip install --no-cache-dir "apache-airflow==${AIRFLOW}"

# For kserve/storage-initializer.
FROM ${BASE} AS storage-initializer
ARG KSERVE_STORAGE
RUN pip install --no-cache-dir "${KSERVE_STORAGE}"
USER 1000
