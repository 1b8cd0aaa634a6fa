apiVersion: apps/v1
kind: Deployment
metadata:
  name: kernelproof
spec:
  replicas: 2 # one for each GPU
  # Clients must learn a new pod's address before the next old pod goes, and cluster DNS caches for 30 s.
  minReadySeconds: 45
  strategy:
    rollingUpdate:
      maxSurge: 0 # there may be no spare GPU for a new pod until an old one has gone
      maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: kernelproof
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kernelproof
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # or else a Service named kernelproof would set KERNELPROOF_PORT
      terminationGracePeriodSeconds: 70 # longer than --drain-seconds
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
          effect: NoSchedule
      containers:
        - name: kernelproof
          image: kernelproof
          env:
            - name: KERNELPROOF_DEVICE
              value: cuda
            - name: KERNELPROOF_HEALTH_PORT
              value: "50052" # probes cannot speak TLS
            - name: KERNELPROOF_METRICS_PORT
              value: "9464"
            - name: KERNELPROOF_TOKEN
              valueFrom:
                secretKeyRef:
                  name: kernelproof
                  key: token
            - name: KERNELPROOF_TLS_CERT
              value: /etc/kernelproof/tls/tls.crt
            - name: KERNELPROOF_TLS_KEY
              value: /etc/kernelproof/tls/tls.key
          ports:
            - name: grpc
              containerPort: 50051
            - name: health
              containerPort: 50052
            - name: metrics
              containerPort: 9464
          startupProbe:
            grpc:
              port: 50052
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            grpc:
              port: 50052
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            grpc:
              port: 50052
            periodSeconds: 20
            timeoutSeconds: 10
          resources:
            requests:
              cpu: "8" # the float64 reference runs on these
              memory: 32Gi
            limits:
              memory: 32Gi # --max-bytes-in-flight defaults to about half of this
              nvidia.com/gpu: 1
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: kernel-cache
              mountPath: /var/cache/kernelproof
            - name: tmp
              mountPath: /tmp
            - name: tls
              mountPath: /etc/kernelproof/tls
              readOnly: true
      volumes:
        - name: kernel-cache
          emptyDir: {}
        - name: tmp
          emptyDir: {}
        - name: tls
          secret:
            secretName: kernelproof-tls
            defaultMode: 0440 # the node reads it through fsGroup
