apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "landfall.metadata" . | nindent 2 }}
data:
  {{- dict "landfall.toml" .Values.config | toYaml | nindent 2 }}
