{{- $name := include "landfall.name" . }}
{{- $hasDatabase := not (empty .Values.database.secretName) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "landfall.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    {{- if $hasDatabase }}
    type: RollingUpdate
    # A new version waits for all the old replicas to stop, so they should stop together.
    rollingUpdate: {maxSurge: 100%, maxUnavailable: 0}
    {{- else }}
    # One process owns the SQLite file. Running jobs resume in the next.
    type: Recreate
    {{- end }}
  selector:
    matchLabels:
      {{- include "landfall.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "landfall.selector" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        checksum/config: {{ include "landfall.startupChecksum" . | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "landfall.account" . | quote }}
      # The Service would otherwise add LANDFALL_* variables of its own.
      enableServiceLinks: false
      securityContext:
        {{- include "landfall.podSecurityContext" . | nindent 8 }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "priorityClassName" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- if and $hasDatabase (not .Values.topologySpreadConstraints) }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "landfall.selector" . | nindent 14 }}
      {{- end }}
      containers:
        - name: landfall
          image: {{ include "landfall.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve, --listen=0.0.0.0:8420, --config=/etc/landfall/landfall.toml]
          {{- if or .Values.secretName .Values.extraEnv }}
          env:
            {{- if $hasDatabase }}
            - name: LANDFALL_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: {{ quote .Values.database.secretName }}, key: {{ quote .Values.database.secretKey }}}
            {{- end }}
            {{- with .Values.secretName }}
            - name: LANDFALL_SEALING_KEY
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: sealing-key, optional: true}
            - name: LANDFALL_PREVIOUS_SEALING_KEY
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: previous-sealing-key, optional: true}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- end }}
          {{- with .Values.extraEnvFrom }}
          envFrom:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - name: http
              containerPort: 8420
          startupProbe:
            httpGet: {path: /healthz, {{ include "landfall.probeTarget" . }}}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, {{ include "landfall.probeTarget" . }}}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, {{ include "landfall.probeTarget" . }}}
            timeoutSeconds: 5
          {{- if $hasDatabase }}
          lifecycle:
            # Time for the Service to stop sending it requests.
            preStop:
              exec:
                command: [sleep, "5"]
          {{- end }}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: config, mountPath: /etc/landfall, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: data
          {{- if $hasDatabase }}
          emptyDir: {}
          {{- else }}
          persistentVolumeClaim: {claimName: {{ .Values.persistence.existingClaim | default $name | quote }}}
          {{- end }}
        # One folder, since the configuration's paths are relative to it.
        - name: config
          projected:
            sources:
              {{- with .Values.secretName }}
              - secret: {name: {{ quote . }}}
              {{- end }}
              - configMap: {name: {{ $name }}}
        - name: tmp
          emptyDir: {}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
