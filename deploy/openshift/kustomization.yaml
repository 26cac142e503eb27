# For OpenShift, which gives each namespace its own user and group and refuses any other.
# List it under `components` in your overlay.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: landfall}
    patch: |
      - {op: remove, path: /spec/template/spec/securityContext/runAsUser}
      - {op: remove, path: /spec/template/spec/securityContext/runAsGroup}
      - {op: remove, path: /spec/template/spec/securityContext/fsGroup}
