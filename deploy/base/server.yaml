apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: landfall
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 5Gi
---
apiVersion: v1
kind: Service
metadata:
  name: landfall
spec:
  ports:
    - name: http
      port: 8420
      targetPort: http
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: landfall
spec:
  # One process owns the SQLite file. Running jobs resume in the next.
  replicas: 1
  strategy:
    type: Recreate
  template:
    spec:
      serviceAccountName: landfall
      # The Service would otherwise add LANDFALL_* variables of its own.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        # ../openshift removes these three.
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: landfall
          # Set this with `images:` in your overlay.
          image: landfall:0.3.0
          args: [serve, --listen=0.0.0.0:8420, --config=/etc/landfall/landfall.toml]
          env:
            - name: LANDFALL_SEALING_KEY
              valueFrom:
                secretKeyRef: {name: landfall, key: sealing-key, optional: true}
            - name: LANDFALL_PREVIOUS_SEALING_KEY
              valueFrom:
                secretKeyRef: {name: landfall, key: previous-sealing-key, optional: true}
          ports:
            - name: http
              containerPort: 8420
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: config, mountPath: /etc/landfall, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: landfall}
        - name: config
          secret: {secretName: landfall}
        - name: tmp
          emptyDir: {}
