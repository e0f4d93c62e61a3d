image:
  # The image that you built from the Dockerfile. Database pods pull it too, for the agent.
  repository: database-operator
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
# For the operator's own pods. Database pods use their Database's spec.imagePullSecrets.
imagePullSecrets: []

# One pod leads. The other takes over within seconds, which a failover may depend on.
replicaCount: 2
resources:
  requests: {cpu: 50m, memory: 64Mi}
  limits: {memory: 512Mi}

# The namespaces to manage, with a Role in each. Empty means all, with a ClusterRole.
watchNamespaces: []
# Manage only the Databases that match this label selector.
selector: ""
# Read Nodes, so that a primary leaves a cordoned node before it is drained, and StorageClasses, so that backups
# avoid one that retains its volumes. This needs a ClusterRole.
watchNodes: true
# Set no user or group on database pods: true, false, or auto, which looks for OpenShift's API.
openshift: auto

crds:
  # The CRD is upgraded with the chart, and stays when the chart is uninstalled.
  install: true

engineImages:
  postgresql:
    repository: docker.io/library/postgres
  mysql:
    repository: docker.io/library/mysql

# How many Databases are reconciled at once.
concurrency: 16
# How often each Database is checked although nothing changed.
resyncSeconds: 300
apiRequestsPerSecond: 100
log:
  format: text
  level: info

# See docs/monitoring.md. The labels are those by which your Prometheus or Grafana picks objects up.
monitoring:
  # For the operator and all members. This and the alerts need the Prometheus Operator's CRDs.
  podMonitors:
    enabled: false
    interval: 30s
    labels: {}
  alerts:
    enabled: false
    # Where your people can read docs/runbooks.md.
    runbookUrl: docs/runbooks.md
    # Names of alerts to leave out.
    disabled: []
    labels: {}
  # A ConfigMap for Grafana's sidecar.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"

podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
# Default: spread over nodes.
affinity: {}
priorityClassName: ""
