apiVersion: v1
kind: Service
metadata:
  {{- include "landfall.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- if ne .Values.service.type "ClusterIP" }}
  type: {{ .Values.service.type }}
  {{- end }}
  selector:
    {{- include "landfall.selector" . | nindent 4 }}
  ports:
    - name: http
      port: {{ .Values.service.port }}
      targetPort: http
    {{- if and .Values.ingress.enabled (not .Values.ingress.exposeMetrics) }}
    # Nothing listens there. An Ingress cannot refuse a path, so it sends /metrics to this port.
    - name: closed
      port: 9
    {{- end }}
