groups:
  - name: yoloserve
    rules:
      - alert: YoloserveDown
        expr: up{job="yoloserve"} == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped: it is down, or the API key is wrong."

      - alert: YoloserveFailing
        expr: >-
          sum by (instance) (
          increase(yoloserve_rejections_total{reason=~"engine_error|internal_error"}[5m])
          ) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} has returned server errors. Its log gives the cause."

      - alert: YoloserveModelDown
        expr: yoloserve_model_up == 0
        labels:
          severity: critical
        annotations:
          summary: "Model {{ $labels.model }} has failed on {{ $labels.instance }}. Reload it."

      - alert: YoloserveReloadFailed
        expr: increase(yoloserve_model_reloads_total{result="failure"}[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} failed to reload {{ $labels.model }}. GET /models gives the cause."

      - alert: YoloserveOverloaded
        expr: >-
          sum by (instance) (
          rate(yoloserve_rejections_total{reason=~"overloaded|deadline_exceeded"}[5m])
          ) / sum by (instance) (
          rate(yoloserve_requests_total{route!~"(/v2)?/health.*|/v1/status/.*|/v2/.*/ready|/metrics"}[5m])
          ) > 0.05
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} rejects {{ $value | humanizePercentage }} of its requests."

      - alert: YoloserveSlow
        expr: >-
          histogram_quantile(0.95, sum by (instance, le) (
          rate(yoloserve_stage_seconds_bucket{stage="queue"}[5m])
          )) > 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The p95 queue time of {{ $labels.instance }} is {{ $value | humanizeDuration }}."

      - alert: YoloserveGpuMemoryFull
        expr: yoloserve_gpu_memory_used_bytes / yoloserve_gpu_memory_total_bytes > 0.9
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ $labels.instance }} is nearly out of memory. A hot reload needs memory for a second model."
