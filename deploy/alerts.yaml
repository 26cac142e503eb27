# Prometheus alert rules. For the Prometheus Operator, `groups` goes under a PrometheusRule's `spec`.
groups:
  - name: landfall
    rules:
      - alert: LandfallAbsent
        expr: absent(landfall_queue_oldest_age_seconds)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No landfall server gives metrics, so it is down or cannot read its database.
      - alert: LandfallClusterDown
        expr: max by (cluster) (landfall_cluster_up) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: landfall cannot reach the cluster {{ $labels.cluster }}; /v1/clusters says why.
      - alert: LandfallDeployFailed
        expr: sum by (cluster) (increase(landfall_jobs_failed_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A job has failed on {{ $labels.cluster }}; see `landfall jobs --state failed`.
      - alert: LandfallQueueStuck
        expr: max(landfall_queue_oldest_age_seconds) > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A job has been queued for over half an hour; its `queued_behind` says behind which.
      - alert: LandfallServerErrors
        expr: sum(rate(landfall_http_requests_total{code="5xx"}[5m])) > 0.05 * sum(rate(landfall_http_requests_total[5m]))
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of requests fail, as they do when the database is down or full.
      - alert: LandfallHookFailing
        expr: sum by (hook) (increase(landfall_hook_deliveries_total{outcome=~"refused|failed"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A delivery to the hook {{ $labels.hook }} has made no job, so a push may not be deployed.
      - alert: LandfallCallbackFailing
        expr: |
          sum by (callback) (increase(landfall_callback_attempts_total{outcome="failed"}[1h])) > 2
          unless sum by (callback) (increase(landfall_callback_attempts_total{outcome="delivered"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: Nothing has got through to the callback {{ $labels.callback }} in an hour.
      # These two need `[status] interval`.
      - alert: LandfallReleaseDegraded
        expr: max by (cluster) (landfall_releases{health="degraded"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A release on {{ $labels.cluster }} is degraded; see `landfall releases`.
      - alert: LandfallReleaseDrifted
        expr: max by (cluster) (landfall_releases_drifted) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: A release on {{ $labels.cluster }} has been changed by hand; see `landfall releases`.
