apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: yoloserve
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: yoloserve
