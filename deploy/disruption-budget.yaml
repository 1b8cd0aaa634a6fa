apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: kernelproof
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: kernelproof
