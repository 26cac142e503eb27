# landfall with rights over its own namespace only, which must exist. Set `namespace` in your overlay.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: landfall
resources:
  - ../base
  - rbac.yaml
patches:
  - target: {kind: "Namespace|ClusterRole|ClusterRoleBinding"}
    patch: |
      $patch: delete
      apiVersion: v1
      kind: Any
      metadata: {name: any}
