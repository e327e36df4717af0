apiVersion: v1
kind: Service
metadata:
  name: yoloserve
spec:
  selector:
    app.kubernetes.io/name: yoloserve
  ports:
    - name: http
      port: 80
      targetPort: http
