apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
data:
  greeting: Welcome ashore
---
apiVersion: v1
kind: Secret
metadata:
  name: payments
stringData:
  api-key: only-an-example
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector: {app: web}
  ports:
    - port: 80
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 2
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - name: web
          image: nginx:1.29
          ports:
            - containerPort: 80
          readinessProbe:
            httpGet: {path: /, port: 80}
          envFrom:
            - configMapRef: {name: settings}
            - secretRef: {name: payments}
