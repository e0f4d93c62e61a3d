# Encrypted backups and logs in S3, from which any moment of the last 14 days can be restored. First:
#   age-keygen -o identity.txt    # keep a copy outside the cluster
#   kubectl create secret generic backups --from-file identity.txt \
#     --from-file AWS_ACCESS_KEY_ID --from-file AWS_SECRET_ACCESS_KEY
apiVersion: db.example.com/v1
kind: Database
metadata:
  name: orders
spec:
  engine: postgresql
  version: "17.6"
  storageSize: 10Gi
  replicas: 3
  backup:
    schedule: "0 2 * * *"
    retention: 14
    s3:
      bucket: my-backups
      region: eu-west-1
      credentialsSecretRef: {name: backups}
    encryptionSecretRef: {name: backups, key: identity.txt}
