{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "landfall.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge dict (.Values.serviceMonitor.labels | default dict) (include "landfall.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "landfall.selector" . | nindent 6 }}
  endpoints:
    {{- $own := dict "port" "http" "path" "/metrics" "scheme" (include "landfall.scheme" .) }}
    {{- merge dict (.Values.serviceMonitor.endpoint | default dict) $own | list | toYaml | nindent 4 }}
{{- end }}
