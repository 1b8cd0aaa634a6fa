apiVersion: v1
kind: Service
metadata:
  name: kernelproof
spec:
  # Headless: the name gives every ready replica's address, and the client spreads its calls over them.
  clusterIP: None
  selector:
    app.kubernetes.io/name: kernelproof
  ports:
    - name: grpc
      port: 50051
      appProtocol: grpc
---
# For `kernelproof check`. It keeps the addresses of replicas that are not ready, so that a dead one fails the check.
apiVersion: v1
kind: Service
metadata:
  name: kernelproof-all
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: kernelproof
  ports:
    - name: grpc
      port: 50051
      appProtocol: grpc
