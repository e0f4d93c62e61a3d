# Three members, two users and a nightly backup. It needs the namespace: kubectl create namespace production
apiVersion: db.example.com/v1
kind: Database
metadata:
  name: my-production-db
  namespace: production
spec:
  engine: postgresql
  version: "13.4"
  storageSize: "10Gi"
  replicas: 3
  users:
  - name: app
    privileges: readwrite
  - name: reporter
    privileges: readonly
  backup:
    schedule: "0 2 * * *"
    retention: 7
