apiVersion: v2
name: landfall
description: An HTTP service that diffs, applies and waits for Kubernetes manifests
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.27.0-0"
