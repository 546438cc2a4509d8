# Prometheus's side of monitoring.config. `serve` is the service in docker/compose.yaml.
scrape_configs:
  - job_name: tensorflow-serving
    metrics_path: /monitoring/prometheus/metrics
    static_configs:
      - targets: ["serve:8501"]
