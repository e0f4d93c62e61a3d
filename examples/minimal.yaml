# One member. The Secret minimal-credentials has a URI for the database app.
apiVersion: db.example.com/v1
kind: Database
metadata:
  name: minimal
spec:
  engine: postgresql
  version: "17.6"
  storageSize: 1Gi
