apiVersion: apps/v1
kind: Deployment
metadata:
  name: yoloserve
spec:
  # The autoscaler sets the number of replicas.
  selector:
    matchLabels:
      app.kubernetes.io/name: yoloserve
  strategy:
    rollingUpdate:
      # A pod terminates before its replacement starts, so that an update needs no spare GPU.
      maxSurge: 0
      maxUnavailable: 1
  template:
    metadata:
      labels:
        app.kubernetes.io/name: yoloserve
    spec:
      automountServiceAccountToken: false
      # Otherwise the Service with this name would set YOLOSERVE_PORT to tcp://ADDRESS:80.
      enableServiceLinks: false
      # Exceeds the preStop delay + upload_timeout + queue_timeout.
      terminationGracePeriodSeconds: 105
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
          effect: NoSchedule
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: yoloserve
      containers:
        - name: yoloserve
          image: yoloserve
          # The tag is mutable: by default, a node would keep running the image that it has cached.
          imagePullPolicy: Always
          ports:
            - name: http
              containerPort: 8000
          envFrom:
            - secretRef:
                name: yoloserve # YOLOSERVE_API_KEY, and any other setting
                optional: true
          resources:
            requests:
              cpu: "4"
              memory: 8Gi
            limits:
              cpu: "4" # The server derives its worker and thread counts from this limit.
              memory: 8Gi
              nvidia.com/gpu: 1
          # The port opens once the model has loaded and passed its self-test.
          startupProbe:
            httpGet: { path: /health/ready, port: http }
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: { path: /health/live, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /health/ready, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
          lifecycle:
            # Requests keep arriving until every node has removed the pod's endpoint.
            preStop:
              exec:
                command: [sleep, "5"]
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: tmp
          emptyDir:
            sizeLimit: 2Gi
