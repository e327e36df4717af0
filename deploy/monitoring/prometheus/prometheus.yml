global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: yoloserve
    # docker-compose.yml writes this file. A server without a key ignores the header.
    authorization:
      credentials_file: /tmp/api-key
    static_configs:
      - targets: ["yoloserve:8000"]
