{{- define "landfall.name" -}}
{{- $name := contains "landfall" .Release.Name | ternary .Release.Name (printf "%s-landfall" .Release.Name) -}}
{{- $name | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "landfall.selector" -}}
app.kubernetes.io/name: landfall
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "landfall.labels" -}}
{{ include "landfall.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "landfall.metadata" -}}
name: {{ include "landfall.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "landfall.labels" . | nindent 2 }}
{{- end -}}

{{- define "landfall.account" -}}
{{- .Values.serviceAccount.name | default (include "landfall.name" .) -}}
{{- end -}}

{{- define "landfall.image" -}}
{{- with .Values.image -}}
{{- .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end -}}
{{- end -}}
{{- end -}}

{{- define "landfall.scheme" -}}
{{- hasKey (fromToml .Values.config) "tls" | ternary "https" "http" -}}
{{- end -}}

{{- define "landfall.probeTarget" -}}
port: http{{ if eq (include "landfall.scheme" .) "https" }}, scheme: HTTPS{{ end }}
{{- end -}}

{{/* The server reloads these tables as it runs, so only a change to the others makes new pods. */}}
{{- define "landfall.startupChecksum" -}}
{{- omit (fromToml .Values.config) "callers" "clusters" "sources" "sops" "github_apps" "hooks" "callbacks" "public_url" | toJson | sha256sum -}}
{{- end -}}

{{/* OpenShift gives each namespace its own user and group, and refuses any other. */}}
{{- define "landfall.podSecurityContext" -}}
{{- $isOpenShift := .Values.openshift -}}
{{- if kindIs "string" $isOpenShift -}}
{{- $isOpenShift = .Capabilities.APIVersions.Has "security.openshift.io/v1" -}}
{{- end -}}
{{- $context := .Values.podSecurityContext | default dict -}}
{{- $isOpenShift | ternary (omit $context "runAsUser" "runAsGroup" "fsGroup") $context | toYaml -}}
{{- end -}}
