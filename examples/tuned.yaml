# A database that is tuned, placed, exposed and grown. See docs/changes.md and docs/parameters.md.
apiVersion: db.example.com/v1
kind: Database
metadata:
  name: tuned
spec:
  engine: postgresql
  version: "17.6"
  replicas: 3
  storageSize: 50Gi
  storageAutoGrow:
    limit: 500Gi
  resources:
    requests: {cpu: "2"}
    limits: {memory: 8Gi}
  parameters:
    max_connections: 200
    random_page_cost: 1.1
    jit: off
    shared_preload_libraries: pg_stat_statements
  services:
    primary:
      type: LoadBalancer
      loadBalancerSourceRanges: [10.0.0.0/8]
  tls:
    dnsNames: [db.example.org]
  pod:
    nodeSelector: {kubernetes.io/os: linux}
    topologySpreadConstraints:
    - {topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: DoNotSchedule}
