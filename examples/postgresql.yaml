apiVersion: db.example.com/v1
kind: Database
metadata:
  name: my-postgresql
spec:
  engine: postgresql
  version: "17.6"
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
