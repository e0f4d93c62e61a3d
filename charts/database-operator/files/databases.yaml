apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: databases.db.example.com
spec:
  group: db.example.com
  names:
    kind: Database
    plural: databases
    shortNames:
    - db
    singular: database
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.engine
      name: Engine
      type: string
    - jsonPath: .spec.version
      name: Version
      type: string
    - jsonPath: .status.phase
      name: Status
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.primaryInstance
      name: Primary
      type: string
    - jsonPath: .status.lastBackup
      name: Last Backup
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: A replicated PostgreSQL or MySQL database, with its users and backups.
        properties:
          spec:
            description: The database that you want.
            properties:
              backup:
                description: Scheduled physical backups. Removing this stops them and keeps the backups.
                nullable: true
                properties:
                  encryptionSecretRef:
                    description: >-
                      age identities, as age-keygen writes them. The first encrypts backups and logs,
                      and all decrypt.
                    nullable: true
                    properties:
                      key:
                        description: The key in that Secret.
                        maxLength: 253
                        minLength: 1
                        type: string
                      name:
                        description: The Secret's name.
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - message: "must be a Kubernetes name: lower-case letters, digits, - and dots"
                          rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                    required:
                    - key
                    - name
                    type: object
                  resources:
                    description: "The requests and limits of the backup's container. Default: modest requests and no limits."
                    nullable: true
                    properties:
                      limits:
                        additionalProperties:
                          maxLength: 32
                          x-kubernetes-int-or-string: true
                        description: The most that the container may use.
                        type: object
                      requests:
                        additionalProperties:
                          maxLength: 32
                          x-kubernetes-int-or-string: true
                        description: "What the scheduler reserves, such as cpu: 500m and memory: 1Gi."
                        type: object
                    type: object
                  retention:
                    default: 7
                    description: The days that stay restorable. The newest backup before those days is kept too.
                    format: int32
                    maximum: 36500.0
                    minimum: 1.0
                    type: integer
                  s3:
                    description: >-
                      A bucket for the backups. With one, the log is archived too, and any moment can
                      be restored.
                    nullable: true
                    properties:
                      bucket:
                        description: The bucket's name. It must exist.
                        maxLength: 255
                        type: string
                        x-kubernetes-validations:
                        - message: >-
                            must be a bucket's name alone, without s3:// or a path; the path goes into
                            prefix
                          rule: self.matches('^[A-Za-z0-9][-A-Za-z0-9._]*$')
                      caSecretRef:
                        description: "The certificate of the store's CA, in PEM form. Default: the public CAs."
                        nullable: true
                        properties:
                          key:
                            description: The key in that Secret.
                            maxLength: 253
                            minLength: 1
                            type: string
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            type: string
                            x-kubernetes-validations:
                            - message: "must be a Kubernetes name: lower-case letters, digits, - and dots"
                              rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                        required:
                        - key
                        - name
                        type: object
                      credentialsSecretRef:
                        description: "A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Default: the pod's cloud identity."
                        nullable: true
                        properties:
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            type: string
                            x-kubernetes-validations:
                            - message: "must be a Kubernetes name: lower-case letters, digits, - and dots"
                              rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                        required:
                        - name
                        type: object
                      endpoint:
                        description: "The store's URL, without the bucket. Default: that of AWS for the region."
                        maxLength: 512
                        nullable: true
                        type: string
                        x-kubernetes-validations:
                        - message: must be a URL that starts with https:// or http://, without a user or a query
                          rule: >-
                            self.matches('^https?://[-A-Za-z0-9._:\\[\\]]+(/[-A-Za-z0-9._/]*)?$') &&
                            isURL(self)
                      prefix:
                        description: "The path in the bucket under which NAMESPACE/NAME/ARCHIVE/ goes. Default: none."
                        maxLength: 512
                        nullable: true
                        type: string
                        x-kubernetes-validations:
                        - message: must be a path of letters, digits, -, _, = and dots, such as backups/production
                          rule: self.matches('^[-A-Za-z0-9._/=]*$') && !self.matches('(^|/)[.][.]?(/|$)')
                      region:
                        description: "The bucket's region. Default: that of the pod's cloud identity, else us-east-1."
                        maxLength: 64
                        nullable: true
                        type: string
                        x-kubernetes-validations:
                        - message: must be a region's name, such as eu-west-1
                          rule: self.matches('^[-A-Za-z0-9_]+$')
                    required:
                    - bucket
                    type: object
                  schedule:
                    description: "When to back up, as in a CronJob: five fields such as \"0 2 * * *\", or a name such as @daily."
                    maxLength: 256
                    type: string
                    x-kubernetes-validations:
                    - message: >-
                        must have five fields (minute, hour, day, month, weekday) such as "0 2 * * *",
                        or be a name such as @daily
                      rule: self.matches('^ *(@[a-z]+|[^ ]+( +[^ ]+){4}) *$')
                  suspend:
                    default: false
                    description: >-
                      Skips scheduled backups while true. Backups on demand and the archiving of logs
                      go on.
                    type: boolean
                  timeZone:
                    description: "The schedule's time zone, such as Europe/Berlin. Default: UTC."
                    maxLength: 64
                    nullable: true
                    type: string
                  verify:
                    default: true
                    description: >-
                      Whether each backup is read back, and a server started on it and checked,
                      before it counts.
                    type: boolean
                  volume:
                    description: >-
                      The claim that holds the backups, unless s3 is set. The operator never deletes
                      it.
                    nullable: true
                    properties:
                      size:
                        description: "Its size. Default: twice storageSize, at the time when the claim is made."
                        maxLength: 32
                        nullable: true
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must be a Kubernetes quantity such as 10Gi or 10G, with no B at the end
                          rule: type(self) == int || isQuantity(self)
                      storageClassName:
                        description: "Its storage class, used at creation. Default: that of the members' volumes."
                        maxLength: 253
                        nullable: true
                        type: string
                        x-kubernetes-validations:
                        - message: "must be a Kubernetes name: lower-case letters, digits, - and dots"
                          rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                    type: object
                required:
                - schedule
                type: object
              databases:
                description: >-
                  The databases to create. The database app always exists. Removing an entry
                  drops nothing.
                items:
                  description: A database in the server.
                  properties:
                    encoding:
                      description: "The encoding or character set, used at creation. Default: UTF8, or utf8mb4 on MySQL."
                      maxLength: 64
                      minLength: 1
                      nullable: true
                      type: string
                    extensions:
                      description: >-
                        PostgreSQL extensions to create in it. The image must have them. Removing an
                        entry drops nothing.
                      items:
                        maxLength: 63
                        minLength: 1
                        type: string
                      maxItems: 100
                      type: array
                    locale:
                      description: "The locale, or on MySQL the collation, used at creation. Default: C.UTF-8, or the character set's own."
                      maxLength: 64
                      minLength: 1
                      nullable: true
                      type: string
                    name:
                      description: "The database's name, used exactly as typed: letters, digits, _ and -."
                      maxLength: 63
                      type: string
                      x-kubernetes-validations:
                      - message: must start with a letter or _, and hold only letters, digits, _ and -
                        rule: self.matches('^[A-Za-z_][A-Za-z0-9_-]*$')
                      - message: is reserved; choose another name
                        rule: "!self.matches('(?i)^(postgres|template[01]|mysql|sys|(information|performance)_schema|database_operator)$')"
                  required:
                  - name
                  type: object
                maxItems: 200
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              deletionPolicy:
                default: Retain
                description: |-
                  Whether deleting the Database keeps (Retain) or deletes (Delete) the data claims and the generated Secrets.
                  Backups and your own Secrets are always kept.
                enum:
                - Retain
                - Delete
                type: string
              engine:
                description: postgresql or mysql. It can't be changed.
                enum:
                - postgresql
                - mysql
                type: string
                x-kubernetes-validations:
                - message: can't be changed; create another Database
                  rule: self == oldSelf
              image:
                description: "Another image of that version, such as a mirror, PostGIS or pgvector. Default: postgres:VERSION or mysql:VERSION."
                maxLength: 512
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: must be an image reference, without spaces
                  rule: self.matches('^[^[:space:]]+$')
              imagePullSecrets:
                description: Secrets for pulling the database's image and the operator's.
                items:
                  description: A Secret in the Database's namespace.
                  properties:
                    name:
                      description: The Secret's name.
                      maxLength: 253
                      type: string
                      x-kubernetes-validations:
                      - message: "must be a Kubernetes name: lower-case letters, digits, - and dots"
                        rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                  required:
                  - name
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              pod:
                description: Settings for the pods of the members and of the Jobs.
                nullable: true
                properties:
                  serviceAccountName:
                    description: >-
                      The ServiceAccount that gives the pods their cloud identity. They get no token
                      for the API server.
                    maxLength: 253
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: "must be a Kubernetes name: lower-case letters, digits, - and dots"
                      rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                type: object
              replicas:
                default: 1
                description: "The number of members, the primary included: 1 to 5."
                format: int32
                maximum: 5.0
                minimum: 1.0
                type: integer
              replication:
                description: How commits are copied, and when a primary is replaced.
                nullable: true
                properties:
                  durability:
                    description: |-
                      With too few replicas, Required makes commits wait and Preferred goes on with fewer copies.
                      Default: Preferred for 2 members, otherwise Required.
                    enum:
                    - Required
                    - Preferred
                    - null
                    nullable: true
                    type: string
                  failoverTimeoutSeconds:
                    description: "The seconds of silence after which a primary is replaced. Default: 3."
                    format: int32
                    maximum: 3600.0
                    minimum: 2.0
                    nullable: true
                    type: integer
                type: object
              resources:
                description: "The requests and limits of the server's container. Default: modest requests and no limits."
                nullable: true
                properties:
                  limits:
                    additionalProperties:
                      maxLength: 32
                      x-kubernetes-int-or-string: true
                    description: The most that the container may use.
                    type: object
                  requests:
                    additionalProperties:
                      maxLength: 32
                      x-kubernetes-int-or-string: true
                    description: "What the scheduler reserves, such as cpu: 500m and memory: 1Gi."
                    type: object
                type: object
              restore:
                description: >-
                  Begin with the data of a backup. It is set at creation, and may be removed once
                  it is done.
                nullable: true
                properties:
                  backup:
                    description: "A backup's name, or latest: stop at that backup's end. Default: replay all the archived logs."
                    maxLength: 64
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: must be latest, or a name from the source's status.backups
                      rule: self.matches('^[-0-9a-z]+$')
                  claimName:
                    description: A claim in this namespace that holds the backups. It is only read.
                    maxLength: 253
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: "must be a Kubernetes name: lower-case letters, digits, - and dots"
                      rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                  database:
                    description: A Database in this namespace, whose backups to use.
                    maxLength: 45
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: "must be a Kubernetes name: lower-case letters, digits, - and dots"
                      rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                  encryptionSecretRef:
                    description: "The age identities that decrypt the backups. Default: with database, that Database's own."
                    nullable: true
                    properties:
                      key:
                        description: The key in that Secret.
                        maxLength: 253
                        minLength: 1
                        type: string
                      name:
                        description: The Secret's name.
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - message: "must be a Kubernetes name: lower-case letters, digits, - and dots"
                          rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                    required:
                    - key
                    - name
                    type: object
                  s3:
                    description: The bucket that holds the backups.
                    nullable: true
                    properties:
                      bucket:
                        description: The bucket's name. It must exist.
                        maxLength: 255
                        type: string
                        x-kubernetes-validations:
                        - message: >-
                            must be a bucket's name alone, without s3:// or a path; the path goes into
                            prefix
                          rule: self.matches('^[A-Za-z0-9][-A-Za-z0-9._]*$')
                      caSecretRef:
                        description: "The certificate of the store's CA, in PEM form. Default: the public CAs."
                        nullable: true
                        properties:
                          key:
                            description: The key in that Secret.
                            maxLength: 253
                            minLength: 1
                            type: string
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            type: string
                            x-kubernetes-validations:
                            - message: "must be a Kubernetes name: lower-case letters, digits, - and dots"
                              rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                        required:
                        - key
                        - name
                        type: object
                      credentialsSecretRef:
                        description: "A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Default: the pod's cloud identity."
                        nullable: true
                        properties:
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            type: string
                            x-kubernetes-validations:
                            - message: "must be a Kubernetes name: lower-case letters, digits, - and dots"
                              rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                        required:
                        - name
                        type: object
                      endpoint:
                        description: "The store's URL, without the bucket. Default: that of AWS for the region."
                        maxLength: 512
                        nullable: true
                        type: string
                        x-kubernetes-validations:
                        - message: must be a URL that starts with https:// or http://, without a user or a query
                          rule: >-
                            self.matches('^https?://[-A-Za-z0-9._:\\[\\]]+(/[-A-Za-z0-9._/]*)?$') &&
                            isURL(self)
                      prefix:
                        description: "The path in the bucket under which NAMESPACE/NAME/ARCHIVE/ goes. Default: none."
                        maxLength: 512
                        nullable: true
                        type: string
                        x-kubernetes-validations:
                        - message: must be a path of letters, digits, -, _, = and dots, such as backups/production
                          rule: self.matches('^[-A-Za-z0-9._/=]*$') && !self.matches('(^|/)[.][.]?(/|$)')
                      region:
                        description: "The bucket's region. Default: that of the pod's cloud identity, else us-east-1."
                        maxLength: 64
                        nullable: true
                        type: string
                        x-kubernetes-validations:
                        - message: must be a region's name, such as eu-west-1
                          rule: self.matches('^[-A-Za-z0-9_]+$')
                    required:
                    - bucket
                    type: object
                  source:
                    description: "With s3 or claimName: the Database that made the backups. It need not exist any more."
                    nullable: true
                    properties:
                      archiveID:
                        description: >-
                          Its status.archiveID. Needed only if a Database of that name was created more
                          than once.
                        maxLength: 64
                        nullable: true
                        type: string
                        x-kubernetes-validations:
                        - message: must be the source's status.archiveID
                          rule: self.matches('^[0-9a-z]+$')
                      name:
                        description: Its name.
                        maxLength: 45
                        type: string
                        x-kubernetes-validations:
                        - message: "must be a Kubernetes name: lower-case letters, digits, - and dots"
                          rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                      namespace:
                        description: "Its namespace. Default: this one."
                        maxLength: 63
                        nullable: true
                        type: string
                        x-kubernetes-validations:
                        - message: "must be a Kubernetes name: lower-case letters, digits, - and dots"
                          rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                    required:
                    - name
                    type: object
                  time:
                    description: >-
                      Stop just before this moment, such as "2026-05-01T12:00:00Z". See the source's
                      status.recoveryWindow.
                    maxLength: 64
                    nullable: true
                    type: string
                type: object
                x-kubernetes-validations:
                - message: must have exactly one of database, s3 and claimName
                  rule: "[has(self.database), has(self.s3), has(self.claimName)].filter(given, given).size() == 1"
                - message: must have source with s3 or claimName, and not with database
                  rule: has(self.source) != has(self.database)
                - message: must not have both backup and time; remove one
                  rule: "!has(self.backup) || !has(self.time)"
              storageClassName:
                description: "The storage class of the members' volumes. It can't be changed. Default: the cluster's default class."
                maxLength: 253
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: "must be a Kubernetes name: lower-case letters, digits, - and dots"
                  rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
              storageSize:
                description: >-
                  The size of each member's volume, such as 10Gi. It can grow if the storage
                  class can, and never shrinks.
                maxLength: 32
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: must be a Kubernetes quantity such as 10Gi or 10G, with no B at the end
                  rule: type(self) == int || isQuantity(self)
              users:
                description: >-
                  The users to create, each with a Secret. A user who leaves the list can't log
                  in, and their tables stay.
                items:
                  description: A user who logs in with a password.
                  properties:
                    connectionLimit:
                      description: "The most sessions that the user may have at once on one member. Default: no limit."
                      format: int32
                      minimum: 1.0
                      nullable: true
                      type: integer
                    databases:
                      description: "The databases that the user may use. The first goes into the user's Secret. Default: all of them."
                      items:
                        maxLength: 63
                        type: string
                      maxItems: 200
                      type: array
                    name:
                      description: "The user's name, used exactly as typed: letters, digits, _, - and dots. At most 32 of them on MySQL."
                      maxLength: 63
                      type: string
                      x-kubernetes-validations:
                      - message: must start with a letter or _, and hold only letters, digits, _, - and dots
                        rule: self.matches('^[A-Za-z_][A-Za-z0-9_.-]*$')
                      - message: is reserved; choose another name
                        rule: "!self.matches('(?i)^(postgres|root|public|none|database_owner|(pg_|dbop_|mysql[.]).*)$')"
                    passwordSecretRef:
                      description: "A Secret of your own that holds the password. It is watched and never written. Default: a random password."
                      nullable: true
                      properties:
                        key:
                          description: The key in that Secret.
                          maxLength: 253
                          minLength: 1
                          type: string
                        name:
                          description: The Secret's name.
                          maxLength: 253
                          type: string
                          x-kubernetes-validations:
                          - message: "must be a Kubernetes name: lower-case letters, digits, - and dots"
                            rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                      required:
                      - key
                      - name
                      type: object
                    privileges:
                      default: readonly
                      description: >-
                        readonly reads everything; readwrite also writes and migrates; admin also
                        creates databases and ends sessions.
                      enum:
                      - readonly
                      - readwrite
                      - admin
                      type: string
                    secretName:
                      description: "The name of the Secret that the operator writes for this user. Default: NAME-user-USER."
                      maxLength: 253
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: "must be a Kubernetes name: lower-case letters, digits, - and dots"
                        rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                  required:
                  - name
                  type: object
                maxItems: 500
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              version:
                description: "The tag of the engine's Docker Official image, in quotes: PostgreSQL 13 to 18, MySQL 8.0.26 and later."
                maxLength: 128
                type: string
            required:
            - engine
            - storageSize
            - version
            type: object
            x-kubernetes-validations:
            - message: spec.storageClassName can't be changed; create another Database
              rule: "has(self.storageClassName) ? has(oldSelf.storageClassName) && self.storageClassName == oldSelf.storageClassName : !has(oldSelf.storageClassName)"
            - message: >-
                spec.version must be an image tag of PostgreSQL 13 to 18, such as "17.6" or
                "17-alpine"
              rule: >-
                self.engine != 'postgresql' ||
                self.version.matches('^1[3-8]([.][0-9]+)?(-[A-Za-z0-9._-]+)?$')
            - message: >-
                spec.version must be an image tag of MySQL 8.0.26 or later, such as "8.0",
                "8.4" or "9.6"
              rule: >-
                self.engine != 'mysql' ||
                self.version.matches('^(8[.]0([.](2[6-9]|[3-9][0-9]))?|8[.][1-4]([.][0-9]+)?|(9|[2-9][0-9])([.][0-9]+){0,2})(-[A-Za-z0-9._-]+)?$')
            - message: spec.users[].name may have at most 32 characters on MySQL
              rule: >-
                self.engine != 'mysql' || !has(self.users) || self.users.all(u, size(u.name) <=
                32)
            - message: spec.databases[].extensions exist only on PostgreSQL; remove them
              rule: >-
                self.engine != 'mysql' || !has(self.databases) || self.databases.all(d,
                !has(d.extensions) || size(d.extensions) == 0)
          status:
            default:
              observedGeneration: -1
            description: The database as it was last observed.
            nullable: true
            properties:
              appliedAccounts:
                description: >-
                  The operator's own note of which users and databases are in force. No part of
                  the API.
                nullable: true
                type: string
              archiveID:
                description: >-
                  Names this data's history, and the directory of its backups. It is new at each
                  initialisation or restore.
                nullable: true
                type: string
              backupLocation:
                description: Where the backups are.
                nullable: true
                type: string
              backups:
                description: The latest few backups, newest first.
                items:
                  description: One backup.
                  properties:
                    name:
                      description: The name of its directory.
                      type: string
                    size:
                      description: Its compressed size in bytes.
                      format: int64
                      type: integer
                    time:
                      description: When it ended.
                      format: date-time
                      type: string
                    verified:
                      description: Whether a server was started on it to check it.
                      type: boolean
                  required:
                  - name
                  - size
                  - time
                  - verified
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              conditions:
                description: >-
                  Available, Ready, Reconciling, Stalled, Degraded and, with backups,
                  BackupHealthy and ArchivingHealthy.
                items:
                  description: One aspect of the database's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause and, where a person is needed, the cure.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that this describes.
                      format: int64
                      type: integer
                    reason:
                      description: The cause, as one stable word.
                      type: string
                    status:
                      description: True, False or Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The aspect.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - observedGeneration
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              connectionInfo:
                description: Where and how to connect.
                nullable: true
                properties:
                  host:
                    description: The Service that leads to the primary.
                    type: string
                  port:
                    description: The port of both Services.
                    format: int32
                    type: integer
                  readHost:
                    description: The Service that leads to the replicas, or to the primary when there is none.
                    type: string
                  secretName:
                    description: The Secret of an account that may read and write every database.
                    type: string
                required:
                - host
                - port
                - readHost
                - secretName
                type: object
              epoch:
                description: A number that grows with every change of primary.
                format: int64
                nullable: true
                type: integer
              lastAction:
                description: The latest change of primary, or the latest request for one that was refused.
                nullable: true
                properties:
                  message:
                    description: Why it happened, who won and how long it took; or why it was refused.
                    type: string
                  result:
                    description: Succeeded or Refused.
                    type: string
                  time:
                    description: When it ended.
                    format: date-time
                    type: string
                  type:
                    description: Failover, Switchover, ForcedPromotion or Recovery.
                    type: string
                required:
                - message
                - result
                - time
                - type
                type: object
              lastBackup:
                description: When the last good backup ended.
                format: date-time
                nullable: true
                type: string
              members:
                description: The members.
                items:
                  description: One member.
                  properties:
                    message:
                      description: Why it doesn't.
                      nullable: true
                      type: string
                    name:
                      description: Its pod.
                      type: string
                    ready:
                      description: Whether it serves in that role.
                      type: boolean
                    role:
                      description: primary or replica.
                      type: string
                  required:
                  - name
                  - ready
                  - role
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              observedGeneration:
                default: 0
                description: >-
                  The generation of the spec that this status describes; -1 until the operator
                  has seen it.
                format: int64
                type: integer
              phase:
                default: Pending
                description: What is going on, in one word. Scripts should use the conditions.
                enum:
                - Pending
                - Initializing
                - Restoring
                - Running
                - BackingUp
                - Updating
                - Scaling
                - FailingOver
                - Degraded
                - Failed
                - Terminating
                type: string
              primaryInstance:
                description: The pod that is the primary.
                nullable: true
                type: string
              readyReplicas:
                default: 0
                description: The number of members that serve in their role.
                format: int32
                type: integer
              recoveryWindow:
                description: >-
                  The moments that can be restored. While archiving is healthy, its end is
                  refreshed every five minutes.
                nullable: true
                properties:
                  from:
                    description: The earliest.
                    format: date-time
                    type: string
                  to:
                    description: The latest.
                    format: date-time
                    type: string
                required:
                - from
                - to
                type: object
              replicas:
                default: 0
                description: The number of member pods.
                format: int32
                type: integer
              replication:
                description: >-
                  The operator's own record of who holds the data. No part of the API; never edit
                  it.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              restore:
                description: How the restore is doing.
                nullable: true
                properties:
                  backup:
                    description: The backup that was chosen.
                    nullable: true
                    type: string
                  message:
                    description: What is going on, or why it failed.
                    type: string
                  percent:
                    description: How much of the backup and the logs has been read.
                    format: int32
                    type: integer
                  state:
                    description: Waiting, Running, Failed or Completed. One that failed is tried again.
                    enum:
                    - Waiting
                    - Running
                    - Failed
                    - Completed
                    type: string
                required:
                - message
                - percent
                - state
                type: object
              selector:
                description: The label selector of the member pods.
                nullable: true
                type: string
              users:
                description: The declared users and their Secrets.
                items:
                  description: One declared user.
                  properties:
                    name:
                      description: The user's name.
                      type: string
                    secretName:
                      description: The Secret with the user's password and URIs.
                      type: string
                  required:
                  - name
                  - secretName
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              version:
                description: The version that the primary's server reports.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: Database
        type: object
        x-kubernetes-validations:
        - message: >-
            metadata.name must start with a letter, hold only lower-case letters, digits
            and -, and have at most 45 characters
          rule: >-
            self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$') &&
            size(self.metadata.name) <= 45
        - message: >-
            spec.restore can't be added later, or changed once it is done; restore into a
            new Database
          rule: "!has(self.spec.restore) || (has(oldSelf.spec.restore) && self.spec.restore == oldSelf.spec.restore) || (has(oldSelf.status.restore) ? oldSelf.status.restore.state != 'Completed' : has(oldSelf.spec.restore))"
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
