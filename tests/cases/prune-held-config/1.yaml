apiVersion: v1
kind: ConfigMap
metadata:
  name: settings-aaa
data: {LEVEL: info}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: queue
spec:
  replicas: 3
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
            - configMapRef: {name: settings-aaa}
