apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: landfall
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: landfall
