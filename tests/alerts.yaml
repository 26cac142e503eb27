# For `promtool test rules`.
rule_files: [../deploy/alerts.yaml]
tests:
  - name: a cluster is down only if no replica reaches it
    interval: 1m
    input_series:
      - {series: 'landfall_cluster_up{cluster="prod",pod="a"}', values: '0x10'}
      - {series: 'landfall_cluster_up{cluster="prod",pod="b"}', values: '0x10'}
      - {series: 'landfall_cluster_up{cluster="test",pod="a"}', values: '0x10'}
      - {series: 'landfall_cluster_up{cluster="test",pod="b"}', values: '1x10'}
    alert_rule_test:
      - alertname: LandfallClusterDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {cluster: prod, severity: critical}
            exp_annotations: {summary: landfall cannot reach the cluster prod; /v1/clusters says why.}
  - name: the very first failure fires, and then clears
    interval: 1m
    input_series:
      - {series: 'landfall_jobs_failed_total{cluster="prod"}', values: '0 0 1x30'}
    alert_rule_test:
      - alertname: LandfallDeployFailed
        eval_time: 3m
        exp_alerts:
          - exp_labels: {cluster: prod, severity: warning}
            exp_annotations: {summary: A job has failed on prod; see `landfall jobs --state failed`.}
      - alertname: LandfallDeployFailed
        eval_time: 20m
        exp_alerts: []
  - name: a callback that sometimes gets through is not failing
    interval: 1m
    input_series:
      - {series: 'landfall_callback_attempts_total{callback="chat",outcome="failed"}', values: '0+1x10'}
      - {series: 'landfall_callback_attempts_total{callback="chat",outcome="delivered"}', values: '0x10'}
      - {series: 'landfall_callback_attempts_total{callback="portal",outcome="failed"}', values: '0+1x10'}
      - {series: 'landfall_callback_attempts_total{callback="portal",outcome="delivered"}', values: '0+1x10'}
    alert_rule_test:
      - alertname: LandfallCallbackFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {callback: chat, severity: warning}
            exp_annotations: {summary: Nothing has got through to the callback chat in an hour.}
