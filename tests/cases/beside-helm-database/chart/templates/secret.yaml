{{- $old := lookup "v1" "Secret" .Release.Namespace .Release.Name }}
{{- if and .Release.IsUpgrade (not $old) }}{{ fail "give the current password" }}{{ end }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}
  annotations: {helm.sh/resource-policy: keep}
data:
  password: {{ dig "data" "password" (randAlphaNum 16 | b64enc) $old }}
