# Values for the official Airflow chart (1.22), installed in the namespace modelyard: see docs/kubernetes.md.
airflowVersion: "3.3.2"
images:
  airflow:
    repository: registry.example.com/ml/modelyard-airflow
    tag: TAG

# The heavy work is in pods, and the waiting in the triggerer, so tasks can run beside the scheduler.
executor: LocalExecutor

# The accounts and the role are those of astro/cluster/rbac.yaml. The chart's own roles allow more.
rbac:
  create: false
scheduler:
  serviceAccount: {create: false, name: modelyard-airflow}
  resources:
    requests: {cpu: "2", memory: 8Gi}
triggerer:
  serviceAccount: {create: false, name: modelyard-airflow}
  persistence: {size: 10Gi}
apiServer:
  # Chat reads a tokenizer from the artifact.
  serviceAccount: {create: false, name: modelyard-serving}
workers:
  persistence: {size: 20Gi}  # With this executor, the scheduler's task logs.

dagProcessor:
  dagBundleConfigList:
    - name: modelyard
      classpath: modelyard.orchestration.bundle.ModelyardDagBundle
      kwargs: {}
    # Your own DAGs: turn on dags.gitSync, or copy them to /opt/airflow/dags in the image.
    - name: dags-folder
      classpath: airflow.dag_processing.bundles.local.LocalDagBundle
      kwargs: {}

config:
  core:
    parallelism: 16  # Each is a process in the scheduler's pod.
  dag_processor:
    min_file_process_interval: 10  # A new submission may wait this long for its DAG.
  scheduler:
    scheduler_idle_sleep_time: 0.3  # Each of a submission's tasks may wait this long to be noticed.
  workers:
    min_heartbeat_interval: 1  # Or a deferred task that resumes quickly may spend a retry.

env:
  - name: MODELYARD_SETTINGS
    value: /etc/modelyard/modelyard.toml
  - name: AIRFLOW_CONN_KUBERNETES_DEFAULT
    value: '{"conn_type": "kubernetes", "extra": {"in_cluster": true}}'
extraEnvFrom: |
  - secretRef: {name: modelyard-database}
  - secretRef: {name: modelyard-s3, optional: true}
  - secretRef: {name: modelyard-hub, optional: true}
volumes:
  - name: modelyard-settings
    configMap: {name: modelyard-settings}
volumeMounts:
  - name: modelyard-settings
    mountPath: /etc/modelyard
    readOnly: true

data:
  metadataSecretName: modelyard-airflow
fernetKeySecretName: modelyard-airflow
apiSecretKeySecretName: modelyard-airflow
jwtSecretName: modelyard-airflow

# The chart's own database and first user have passwords that everybody knows.
postgresql:
  enabled: false
createUserJob:
  enabled: false
statsd:
  enabled: false
