apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}
spec:
  serviceName: {{ .Release.Name }}
  selector: {matchLabels: {app: database}}
  template:
    metadata:
      labels: {app: database}
      annotations:
        checksum/settings: {{ include (print .Template.BasePath "/settings.yaml") . | sha256sum }}
    spec:
      containers:
        - name: database
          image: example.test/database:{{ .Values.tag }}
          readinessProbe: {tcpSocket: {port: 5432}}
          envFrom:
            - secretRef: {name: {{ .Release.Name }}}
            - configMapRef: {name: {{ .Release.Name }}}
{{- if .Values.legacy }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}-legacy
{{- end }}
