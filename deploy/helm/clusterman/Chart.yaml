apiVersion: v2
name: clusterman
description: A node-pool autoscaler for AWS Auto Scaling groups
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
