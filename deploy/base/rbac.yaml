apiVersion: v1
kind: ServiceAccount
metadata:
  name: landfall
---
# A bundle may hold any kind, roles included, so this is as strong as cluster-admin. Narrow it for
# each caller with `impersonate`, or install the `namespaced` overlay.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: landfall
rules:
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, clusterroles]
    verbs: [bind, escalate]
  - apiGroups: [""]
    resources: [users, groups, serviceaccounts]
    verbs: [impersonate]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: landfall
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: landfall
subjects:
  - kind: ServiceAccount
    name: landfall
