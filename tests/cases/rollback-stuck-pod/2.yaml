apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: queue
spec:
  replicas: 2
  selector:
    matchLabels: {app: queue}
  template:
    metadata:
      labels: {app: queue}
    spec:
      containers:
        - name: app
          image: example.test/queue:missing
          readinessProbe: {tcpSocket: {port: 80}}
