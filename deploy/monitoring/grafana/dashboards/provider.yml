apiVersion: 1
providers:
  - name: yoloserve
    type: file
    options:
      path: /etc/grafana/provisioning/dashboards
