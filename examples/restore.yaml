# The data of s3.yaml as it was just before a moment, from the bucket and the key alone.
apiVersion: db.example.com/v1
kind: Database
metadata:
  name: orders-restored
spec:
  engine: postgresql
  version: "17.6"
  storageSize: 10Gi
  replicas: 3
  restore:
    s3:
      bucket: my-backups
      region: eu-west-1
      credentialsSecretRef: {name: backups}
    source: {namespace: default, name: orders}
    encryptionSecretRef: {name: backups, key: identity.txt}
    time: "2026-05-01T12:00:00Z"
