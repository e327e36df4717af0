# docker compose up                          yolov3 on the GPU, at http://127.0.0.1:8000
# DEVICE=cpu docker compose up               on a host without one
# MODEL_DIR=./runs/mine docker compose up    your own models, from that directory
# docker compose up --build                  after updating the checkout
# docker compose --profile monitoring up     with Prometheus and Grafana
#
# .env.example lists the variables.

name: yoloserve

x-hardened: &hardened
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local # Unlike the default driver, it rotates its files.

services:
  yoloserve:
    <<: *hardened
    extends:
      file: docker-compose.variants.yml
      service: ${DEVICE:-cuda}
    # The image is in no registry. Compose builds it if it is missing, so later starts work offline.
    pull_policy: never
    init: true
    ports:
      - ${ADDRESS:-127.0.0.1}:${PORT:-8000}:8000
    # Exceeds upload_timeout + queue_timeout, the maximum duration of a graceful shutdown.
    stop_grace_period: 100s
    environment:
      - YOLOSERVE_API_KEY
      - YOLOSERVE_CORS_ORIGINS
      - YOLOSERVE_ROOT_PATH
      - YOLOSERVE_SIZE
      - YOLOSERVE_PRECISION
      - YOLOSERVE_WORKERS
      - YOLOSERVE_MAX_BATCH
      - YOLOSERVE_MEMORY_BUDGET
      - YOLOSERVE_MAX_CONNECTIONS
      - YOLOSERVE_MAX_HEADER_BYTES
      - YOLOSERVE_MAX_BODY
      - YOLOSERVE_MAX_PIXELS
      - YOLOSERVE_MAX_IMAGES
      - YOLOSERVE_MAX_QUEUE
      - YOLOSERVE_MAX_QUEUE_BYTES
      - YOLOSERVE_UPLOAD_TIMEOUT
      - YOLOSERVE_WRITE_TIMEOUT
      - YOLOSERVE_QUEUE_TIMEOUT
      - YOLOSERVE_HANG_TIMEOUT
      - YOLOSERVE_LOG_LEVEL

  prometheus:
    <<: *hardened
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    ports:
      - 127.0.0.1:${PROMETHEUS_PORT:-9090}:9090
    environment:
      API_KEY: ${YOLOSERVE_API_KEY:-none}
    # Prometheus reads credentials from a file, not from the environment.
    entrypoint:
      - sh
      - -c
      - printf %s "$$API_KEY" > /tmp/api-key && exec prometheus "$$@"
      - prometheus
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
    volumes:
      - ./deploy/monitoring/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    <<: *hardened
    profiles: [monitoring]
    image: grafana/grafana:12.4.13
    depends_on: [prometheus]
    ports:
      - 127.0.0.1:${GRAFANA_PORT:-3000}:3000
    environment:
      # Read-only anonymous access: there is no account, and therefore no default password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/yoloserve.json
      # Disable telemetry and all other outbound requests.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
    volumes:
      - ./deploy/monitoring/grafana/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/monitoring/grafana/dashboards:/etc/grafana/provisioning/dashboards:ro
      - grafana:/var/lib/grafana

volumes:
  prometheus:
  grafana:
