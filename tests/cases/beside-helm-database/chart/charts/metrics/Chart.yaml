apiVersion: v2
name: metrics
version: 1.0.0
