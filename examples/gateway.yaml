# Sessions outlast switchovers, thousands of clients share 20 connections, the password changes every month, and
# pods are replaced only on Sunday mornings.
apiVersion: db.example.com/v1
kind: Database
metadata:
  name: shop
spec:
  engine: postgresql
  version: "17.6"
  storageSize: 10Gi
  replicas: 3
  gateway:
    poolSize: 20
  users:
  - name: web
    privileges: runtime
    rotation: {every: 30d, overlap: 2d}
  maintenance:
    schedule: "0 3 * * sun"
    duration: 2h
    timeZone: Europe/Berlin
