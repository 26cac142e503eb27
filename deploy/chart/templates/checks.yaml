{{- /* Refuses values that would give a server which cannot start. It makes no object. */ -}}
{{- $config := fromToml .Values.config -}}
{{- if not .Values.image.repository -}}
{{- fail "image.repository is empty: set it to where you have pushed the image, such as registry.example.com/landfall" -}}
{{- end -}}
{{- with $config.Error -}}
{{- fail (printf "config is not valid TOML: %s" .) -}}
{{- end -}}
{{- if not $config.callers -}}
{{- fail "config has no caller, and without one the server does not listen on the network: write a landfall.toml with [callers.NAME], and pass --set-file config=landfall.toml" -}}
{{- end -}}
{{- if and (gt (int .Values.replicas) 1) (not .Values.database.secretName) -}}
{{- fail "replicas above 1 need PostgreSQL, since only one server can use a SQLite file: set database.secretName to a Secret that has its URL" -}}
{{- end -}}
{{- if and .Values.database.secretName (not .Values.secretName) -}}
{{- fail "servers on PostgreSQL share a sealing key: set secretName to a Secret that has `sealing-key`, from `openssl rand -hex 32`" -}}
{{- end -}}
{{- if and .Values.rbac.namespaces (ne .Values.rbac.scope "namespaces") -}}
{{- fail "rbac.namespaces would limit nothing: set rbac.scope to `namespaces` too" -}}
{{- end -}}
{{- if and (not .Values.serviceAccount.create) (not .Values.serviceAccount.name) -}}
{{- fail "serviceAccount.create is false: set serviceAccount.name to the account that you have made" -}}
{{- end -}}
{{- if and .Values.ingress.enabled (not .Values.ingress.host) -}}
{{- fail "ingress.host is empty: set it to the server's name, such as landfall.example.com" -}}
{{- end -}}
