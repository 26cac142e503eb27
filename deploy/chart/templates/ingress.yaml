{{- $name := include "landfall.name" . }}
{{- with .Values.ingress }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "landfall.metadata" $ | nindent 2 }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if .tls.enabled }}
  tls:
    - hosts: [{{ quote .host }}]
      secretName: {{ .tls.secretName | default (printf "%s-tls" $name) | quote }}
  {{- end }}
  rules:
    - host: {{ quote .host }}
      http:
        paths:
          {{- if not .exposeMetrics }}
          - path: /metrics
            pathType: Prefix
            backend:
              service: {name: {{ $name }}, port: {name: closed}}
          {{- end }}
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ $name }}, port: {name: http}}
{{- end }}
{{- end }}
