# Aims at eight active sessions on each replica. It needs prometheus-adapter, with this rule:
#
# - seriesQuery: database_connections{namespace!="",pod!=""}
#   resources: {overrides: {namespace: {resource: namespace}, pod: {resource: pod}}}
#   name: {as: database_active_sessions}
#   metricsQuery: sum by (<<.GroupBy>>) (avg_over_time(database_connections{state="active",<<.LabelMatchers>>}[2m]))
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: my-postgresql
spec:
  scaleTargetRef: {apiVersion: db.example.com/v1, kind: Database, name: my-postgresql}
  minReplicas: 3
  maxReplicas: 10
  metrics:
  - type: Pods
    pods:
      metric: {name: database_active_sessions}
      target: {type: AverageValue, averageValue: "8"}
  behavior:
    # A new member is a whole copy, and its cache is cold. Make the period longer than that takes.
    scaleUp:
      stabilizationWindowSeconds: 120
      policies:
      - {type: Pods, value: 2, periodSeconds: 300}
    # A member that goes takes its volume with it.
    scaleDown:
      stabilizationWindowSeconds: 1800
      policies:
      - {type: Pods, value: 1, periodSeconds: 300}
