apiVersion: v2
name: database
version: 1.0.0
dependencies:
  - {name: metrics, version: 1.0.0, condition: metrics.enabled}
