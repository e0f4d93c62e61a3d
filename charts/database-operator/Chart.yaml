apiVersion: v2
name: database-operator
description: Replicated PostgreSQL and MySQL on the stock images, with users, TLS, failover and backups
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.30.0-0"
keywords: [postgresql, mysql, database, operator]
annotations:
  artifacthub.io/license: Apache-2.0
