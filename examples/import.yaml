# Copies the database orders of a running server, and follows it. The Secret old has the server's URI under the key uri.
apiVersion: db.example.com/v1
kind: Database
metadata:
  name: orders
spec:
  engine: postgresql
  version: "17.6"
  storageSize: 10Gi
  replicas: 3
  databases:
  - {name: orders}
  users:
  - {name: shop, privileges: readwrite, databases: [orders]}
  import:
    secretRef: {name: old}
    cutover: false    # true closes the source for good, and opens this Database
  changeStreams:
  - {name: debezium, database: orders}
