# For replicas whose memory grows with their sessions. A server keeps its cache, so set the target well above what an
# idle one holds, or it never scales in. It needs metrics-server.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: my-postgresql
spec:
  scaleTargetRef: {apiVersion: db.example.com/v1, kind: Database, name: my-postgresql}
  minReplicas: 3
  maxReplicas: 10
  metrics:
  - type: ContainerResource
    containerResource:
      name: memory
      container: database
      target: {type: AverageValue, averageValue: 3Gi}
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
