# Adds replicas while their servers average over 60% of spec.resources.requests.cpu. It needs metrics-server.
# Leave spec.replicas to it: see docs/scaling.md.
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
      name: cpu
      container: database
      target: {type: Utilization, averageUtilization: 60}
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
