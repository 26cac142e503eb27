apiVersion: v1
kind: ConfigMap
metadata:
  name: settings-bbb
data: {LEVEL: debug}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: queue
spec:
  replicas: 3
  updateStrategy:
    rollingUpdate: {partition: 0}
  selector:
    matchLabels: {app: queue}
  template:
    metadata:
      labels: {app: queue}
    spec:
      containers:
        - name: app
          image: example.test/queue:1
          readinessProbe: {tcpSocket: {port: 80}}
          envFrom:
            - configMapRef: {name: settings-bbb}
