# A read-only copy, in any cluster, of the Database orders in the namespace production. See docs/standby.md.
apiVersion: db.example.com/v1
kind: Database
metadata:
  name: orders
spec:
  engine: postgresql
  version: "17.6"
  storageSize: 10Gi
  replicas: 3
  users:
  # The passwords come with the data, so give both sites the same Secret.
  - name: app
    privileges: readwrite
    passwordSecretRef: {name: app-password, key: password}
  standby:
    source: {namespace: production, name: orders}
    s3:
      bucket: backups-west
      credentialsSecretRef: {name: s3-west}
  # Used from its promotion on. The other site then follows this bucket.
  backup:
    schedule: "0 2 * * *"
    s3:
      bucket: backups-east
      credentialsSecretRef: {name: s3-east}
