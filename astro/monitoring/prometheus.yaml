# Add these to your Prometheus's configuration, with alerts.yaml beside it.
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: modelyard-gateway
    scrape_interval: 15s
    authorization:
      credentials_file: modelyard-key # modelyard keys add prometheus --metrics > modelyard-key
    # Each pod, since each has its own series.
    dns_sd_configs:
      - {names: [modelyard-gateway-pods.modelyard.svc.cluster.local], type: A, port: 8800}
