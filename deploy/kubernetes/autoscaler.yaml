apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: yoloserve
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: yoloserve
  minReplicas: 2
  maxReplicas: 8
  metrics:
    # CPU usage for decoding is proportional to the load, and requires only metrics-server.
    - type: Resource
      resource:
        name: cpu
        target:
          type: Utilization
          averageUtilization: 60
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 600 # Provisioning a GPU node again is slow.
