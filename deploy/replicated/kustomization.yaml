# Three replicas on your PostgreSQL. The Secret `landfall` also needs `database-url` and `sealing-key`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: landfall
resources:
  - ../base
  - budget.yaml
patches:
  - path: server.yaml
  - patch: |
      $patch: delete
      apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: landfall}
