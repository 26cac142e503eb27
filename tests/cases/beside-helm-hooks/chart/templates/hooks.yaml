{{- /* A Job stays after it has run, and shows which revision it came from. Those of installs,
upgrades and rollbacks also run on a delete, since landfall would otherwise delete them with the release. */}}
{{- range list "pre-install,pre-delete" "post-install,post-delete" "pre-upgrade,pre-delete" "post-rollback,post-delete" "test" }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ splitList "," . | first }}
  annotations:
    helm.sh/hook: {{ . }}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: task
          image: example.test/task:{{ $.Values.tag }}.{{ $.Release.Revision }}
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: passing
  annotations:
    helm.sh/hook: pre-install,pre-upgrade,pre-delete
    helm.sh/hook-delete-policy: hook-succeeded
