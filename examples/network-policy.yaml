# Admits to the pods of the Database my-postgresql only what they need. It leaves outgoing traffic alone.
#
#   From                       To                 Port          For
#   your applications          members            5432 or 3306  queries
#   your applications          gateways           5432 or 3306  queries; for reads, the port is 10 higher
#   gateways                   members, gateways  7432          routes and cancels; to members also 5432 or 3306
#   consumers of streams       members            7433          change streams; add it for them
#   members, backup Jobs       members            5432 or 3306  replication, clones and backups
#   the operator               members            5432 or 3306  users and databases
#   members, Jobs, operator    members            3307          the same on MySQL, when clients fill the server
#   the operator, members      members            7432          roles, and watching the primary
#   members                    the restore Job    7432          reading a backup claim
#   Prometheus                 members, gateways  9187          metrics
#   the API server             members            9187          lag and disk in `kubectl db status`; optional
#   Prometheus                 the operator       8080          metrics
#   members, Jobs              DNS, your S3       53, its own   names, backups and archived logs
#   members                    an import's source its own       the copy and its changes
#   the operator               the API server     its own       everything else
#
# A policy never stops the kubelet's probes. Without port 7432 nothing fails over.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: my-postgresql
spec:
  podSelector:
    matchLabels: {db.example.com/database: my-postgresql}
  policyTypes: [Ingress]
  ingress:
  - from:
    - podSelector:
        matchLabels: {db.example.com/database: my-postgresql}
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: database-operator}
      podSelector:
        matchLabels: {app.kubernetes.io/name: database-operator}
    ports: [{port: database}, {port: 3307}, {port: 7432}]
  - from:
    - podSelector:
        matchLabels: {app: my-application}
    ports: [{port: database}, {port: reads}]
  - from:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
    ports: [{port: metrics}]
