# Several databases, each with its own users. Create the password's Secret before or after:
#   kubectl create secret generic billing-password --from-file=password=FILE
apiVersion: db.example.com/v1
kind: Database
metadata:
  name: shop
spec:
  engine: postgresql
  version: "17.6"
  storageSize: 20Gi
  replicas: 3
  resources:
    requests: {cpu: 500m, memory: 1Gi}
    limits: {memory: 1Gi}
  databases:
  - name: catalog
    extensions: [pg_trgm]
  - name: billing
  users:
  - name: storefront
    privileges: readwrite
    databases: [catalog]
    connectionLimit: 50
  - name: checkout
    privileges: runtime
    databases: [catalog]
    networks: [10.0.0.0/8]
  - name: billing
    privileges: readwrite
    databases: [billing]
    passwordSecretRef: {name: billing-password, key: password}
  - name: analyst
    privileges: readonly
    allow: [dump]
    secretName: analytics-database
  - name: dba
    privileges: admin
  backup:
    schedule: "30 3 * * *"
    timeZone: Europe/Berlin
    retention: 14
    volume: {size: 100Gi}
