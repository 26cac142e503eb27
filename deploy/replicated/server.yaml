apiVersion: apps/v1
kind: Deployment
metadata:
  name: landfall
spec:
  replicas: 3
  strategy:
    type: RollingUpdate
    # A new version waits for all the old replicas to stop, so they should stop together.
    rollingUpdate: {maxSurge: 100%, maxUnavailable: 0}
  template:
    spec:
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: landfall
      containers:
        - name: landfall
          env:
            - name: LANDFALL_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: landfall, key: database-url}
          lifecycle:
            # Time for the Service to stop sending it requests.
            preStop:
              exec:
                command: [sleep, "5"]
      volumes:
        # Only scratch files are kept there.
        - name: data
          persistentVolumeClaim: null
          emptyDir: {}
