apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - disruption-budget.yaml
images:
  - name: kernelproof
    newName: registry.example.com/kernelproof # where you pushed the image
    newTag: cuda
