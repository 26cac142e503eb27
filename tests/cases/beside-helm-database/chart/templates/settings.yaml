apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data:
  buffers: {{ .Values.buffers }}
  cluster: {{ .Capabilities.KubeVersion }} {{ .Capabilities.KubeVersion.Minor }} {{ .Capabilities.APIVersions.Has "policy/v1beta1" }} {{ .Capabilities.APIVersions.Has "apps/v1/StatefulSet" }}
  {{- if .Values.legacy }}
  legacy: "true"
  {{- end }}
  file: |+
    its last line breaks are kept
