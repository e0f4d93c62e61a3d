# One member for each 500 requests a second to an application, by an adapter for external metrics such as KEDA's.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: my-postgresql
spec:
  scaleTargetRef: {apiVersion: db.example.com/v1, kind: Database, name: my-postgresql}
  minReplicas: 3
  maxReplicas: 10
  metrics:
  - type: External
    external:
      metric:
        name: http_requests_per_second
        selector: {matchLabels: {service: storefront}}
      target: {type: AverageValue, averageValue: "500"}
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
