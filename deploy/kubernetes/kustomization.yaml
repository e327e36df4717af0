apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - autoscaler.yaml
  - disruption-budget.yaml
images:
  - name: yoloserve
    newName: registry.example.com/yoloserve # the repository that you pushed the image to
    newTag: yolov3-cuda
