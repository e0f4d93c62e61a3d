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
                  azure:
                    description: The same in Azure Blob Storage.
                    nullable: true
                    properties:
                      account:
                        description: The storage account's name.
                        maxLength: 24
                        type: string
                        x-kubernetes-validations:
                        - message: "must be a storage account's name alone: lower-case letters and digits"
                          rule: self.matches('^[a-z0-9]+$')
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
                      container:
                        description: The container's name. It must exist.
                        maxLength: 63
                        type: string
                        x-kubernetes-validations:
                        - message: must be a container's name alone; a path goes into prefix
                          rule: self.matches('^[-a-z0-9]+$')
                      credentialsSecretRef:
                        description: "A Secret with AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN. Default: the pod's cloud identity."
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
                        description: "The account's URL, without the container. Default: that in Azure's public cloud."
                        maxLength: 512
                        nullable: true
                        type: string
                        x-kubernetes-validations:
                        - message: must be a URL that starts with https:// or http://, without a user or a query
                          rule: >-
                            self.matches('^https?://[-A-Za-z0-9._:\\[\\]]+(/[-A-Za-z0-9._/]*)?$') &&
                            isURL(self)
                      prefix:
                        description: "The path in the container under which NAMESPACE/NAME/ARCHIVE/ goes. Default: none."
                        maxLength: 512
                        nullable: true
                        type: string
                        x-kubernetes-validations:
                        - message: must be a path of letters, digits, -, _, = and dots, such as backups/production
                          rule: self.matches('^[-A-Za-z0-9._/=]*$') && !self.matches('(^|/)[.][.]?(/|$)')
                    required:
                    - account
                    - container
                    type: object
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
                  gcs:
                    description: The same in Google Cloud Storage.
                    nullable: true
                    properties:
                      bucket:
                        description: The bucket's name. It must exist.
                        maxLength: 255
                        type: string
                        x-kubernetes-validations:
                        - message: >-
                            must be a bucket's name alone, without s3://, gs:// or a path; the path goes
                            into prefix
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
                        description: "A service account's key, as the JSON file that Google gives. Default: the pod's cloud identity."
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
                      endpoint:
                        description: "The store's URL, without the bucket. Default: Google's own."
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
                    required:
                    - bucket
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
                      An S3 bucket for the backups. With one, the log is archived too, and any moment
                      can be restored.
                    nullable: true
                    properties:
                      bucket:
                        description: The bucket's name. It must exist.
                        maxLength: 255
                        type: string
                        x-kubernetes-validations:
                        - message: >-
                            must be a bucket's name alone, without s3://, gs:// or a path; the path goes
                            into prefix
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
                      checksums:
                        description: "Whether uploads carry a checksum, which Object Lock needs. Turn it off for a store that refuses them. Default: true."
                        nullable: true
                        type: boolean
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
                      Skips scheduled backups, and those that the operator starts, while true.
                      Backups on demand and the archiving of logs go on.
                    type: boolean
                  timeZone:
                    description: "The schedule's time zone, such as Europe/Berlin. Default: UTC."
                    maxLength: 64
                    nullable: true
                    type: string
                  verify:
                    default: true
                    description: >-
                      Whether each backup is read back and checked by a server before it counts, and
                      the logs before it are replayed.
                    type: boolean
                  volume:
                    description: >-
                      The claim that holds the backups, unless there is a bucket. The operator never
                      deletes it.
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
                x-kubernetes-validations:
                - message: >-
                    retention may be at most 366 days with s3, gcs or azure, since every log of
                    those days is kept; copy older backups away
                  rule: "!(has(self.s3) || has(self.gcs) || has(self.azure)) || self.retention <= 366"
                - message: must have at most one of s3, gcs and azure
                  rule: "[has(self.s3), has(self.gcs), has(self.azure)].filter(given, given).size() <= 1"
              changeStreams:
                description: >-
                  The changes to rows, for consumers such as Debezium. Removing an entry ends its
                  stream for good.
                items:
                  description: The changes of one database, for one consumer.
                  properties:
                    database:
                      default: app
                      description: The database whose changes it has. It can't be changed.
                      maxLength: 63
                      type: string
                      x-kubernetes-validations:
                      - message: can't be changed; add another stream
                        rule: self == oldSelf
                    name:
                      description: Lower-case letters, digits and -. Its Secret is NAME-stream-STREAM.
                      maxLength: 20
                      type: string
                      x-kubernetes-validations:
                      - message: must start with a letter, and hold only lower-case letters, digits and -
                        rule: self.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')
                  required:
                  - name
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              claimMetadata:
                description: More labels and annotations for the claims of the members and of the backups.
                nullable: true
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: More annotations.
                    maxProperties: 32
                    type: object
                    x-kubernetes-validations:
                    - message: "must not have the operator's own keys: db.example.com/… and app.kubernetes.io/managed-by"
                      rule: >-
                        self.all(key, !key.startsWith('db.example.com/') && key !=
                        'app.kubernetes.io/managed-by')
                  labels:
                    additionalProperties:
                      type: string
                    description: More labels.
                    maxProperties: 32
                    type: object
                    x-kubernetes-validations:
                    - message: "must not have the operator's own keys: db.example.com/… and app.kubernetes.io/managed-by"
                      rule: >-
                        self.all(key, !key.startsWith('db.example.com/') && key !=
                        'app.kubernetes.io/managed-by')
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
                    extensionOptions:
                      additionalProperties:
                        description: Where an extension goes, and its version.
                        properties:
                          schema:
                            description: "Its schema, which is created if it is missing. Default: public."
                            maxLength: 63
                            minLength: 1
                            nullable: true
                            type: string
                          version:
                            description: "Its version, in quotes. Default: the image's, once every member has that image."
                            maxLength: 63
                            minLength: 1
                            nullable: true
                            type: string
                        type: object
                      description: Options for some of those extensions, by name.
                      maxProperties: 100
                      type: object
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
                    initSQL:
                      description: SQL that runs once, as database_owner, when this database is created.
                      nullable: true
                      properties:
                        configMapKeyRef:
                          description: A key of a ConfigMap.
                          nullable: true
                          properties:
                            key:
                              description: The key in that ConfigMap.
                              maxLength: 253
                              minLength: 1
                              type: string
                            name:
                              description: The ConfigMap's name.
                              maxLength: 253
                              type: string
                              x-kubernetes-validations:
                              - message: "must be a Kubernetes name: lower-case letters, digits, - and dots"
                                rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                          required:
                          - key
                          - name
                          type: object
                        secretKeyRef:
                          description: A key of a Secret.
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
                      type: object
                      x-kubernetes-validations:
                      - message: must have exactly one of configMapKeyRef and secretKeyRef
                        rule: has(self.configMapKeyRef) != has(self.secretKeyRef)
                    locale:
                      description: "The locale, or on MySQL the collation, used at creation. Default: C.UTF-8, or the character set's own."
                      maxLength: 64
                      minLength: 1
                      nullable: true
                      type: string
                    localeProvider:
                      description: "Whose locale that is on PostgreSQL, used at creation: libc, icu from version 15, or builtin from 17. Default: libc. Any letter case will do."
                      maxLength: 32
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: must be one of libc, icu, builtin
                        rule: self.lowerAscii() in ['libc', 'icu', 'builtin']
                    name:
                      description: "The database's name, used exactly as typed: letters, digits, _ and -."
                      maxLength: 63
                      type: string
                      x-kubernetes-validations:
                      - message: must start with a letter or _, and hold only letters, digits, _ and -
                        rule: self.matches('^[A-Za-z_][A-Za-z0-9_-]*$')
                      - message: is reserved; choose another name
                        rule: "!self.matches('(?i)^(postgres|template[01]|mysql|sys|(information|performance)_schema|database_operator)$')"
                    privateSchemas:
                      description: >-
                        PostgreSQL schemas whose objects keep their owners, and aren't shared with the
                        users.
                      items:
                        maxLength: 63
                        minLength: 1
                        type: string
                        x-kubernetes-validations:
                        - message: must not be public; move such objects to another schema
                          rule: self != 'public'
                      maxItems: 100
                      type: array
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
                  Backups and your own Secrets are always kept. Any letter case will do.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be one of Retain, Delete
                  rule: self.lowerAscii() in ['retain', 'delete']
              engine:
                description: postgresql or mysql. It can't be changed. Any letter case will do.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be one of postgresql, mysql
                  rule: self.lowerAscii() in ['postgresql', 'mysql']
                - message: can't be changed; create another Database
                  rule: self.lowerAscii() == oldSelf.lowerAscii()
              gateway:
                description: >-
                  Leads the Secrets' URIs through pods that keep sessions across switchovers, and
                  can pool them. {} is enough.
                nullable: true
                properties:
                  drainSeconds:
                    description: "How long running transactions get to end before their server stops. New ones wait meanwhile. Default: 5."
                    format: int32
                    maximum: 15.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  maxClients:
                    description: "The most clients that each pod takes. Default: 10000."
                    format: int32
                    maximum: 1000000.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  poolSize:
                    description: "Sessions share so many connections, for each user and database in each pod. Default: each has its own."
                    format: int32
                    maximum: 10000.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  replicas:
                    description: "The number of pods. Default: 2."
                    format: int32
                    maximum: 16.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  resources:
                    description: "Each pod's requests and limits. Default: modest requests and no limits."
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
                type: object
              hibernate:
                description: Stops all members and keeps the data.
                type: boolean
              image:
                description: |-
                  Another image of that version, such as a mirror, PostGIS or pgvector. Begin its name with its registry.
                  Default: docker.io/library/postgres:VERSION or docker.io/library/mysql:VERSION.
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
              import:
                description: |-
                  Begin with the data of a running server: that of spec.databases, or of app if there are none. It is set at
                  creation, and may be removed once it is done.
                nullable: true
                properties:
                  allowUnboundedSlot:
                    description: >-
                      Goes on although a PostgreSQL source has no max_slot_wal_keep_size. Its disk
                      then fills while this Database is down.
                    type: boolean
                  cutover:
                    description: >-
                      Once the copy is proven, this stops all writes at the source for good, takes
                      the rest, and opens.
                    type: boolean
                  mode:
                    default: Online
                    description: >-
                      Online follows the source until the cutover. Offline copies a source that
                      nobody writes to, and then opens. Any letter case will do.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be one of Online, Offline
                      rule: self.lowerAscii() in ['online', 'offline']
                  secretRef:
                    description: >-
                      A Secret with the source's URI under the key uri. With ca.crt too, the source's
                      certificate is checked.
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
                required:
                - secretRef
                type: object
                x-kubernetes-validations:
                - message: an Offline import opens by itself, and never closes its source; remove cutover
                  rule: self.mode.lowerAscii() != 'offline' || !has(self.cutover) || !self.cutover
              maintenance:
                description: "When rollouts and upgrades may begin. Default: at any time."
                nullable: true
                properties:
                  duration:
                    description: How long it stays open, such as 2h or 90m. What has begun in it is finished.
                    maxLength: 32
                    type: string
                  schedule:
                    description: When each window opens, as for a CronJob, such as "0 3 * * sun".
                    maxLength: 128
                    type: string
                  timeZone:
                    description: "The schedule's time zone, such as Europe/Berlin. Default: UTC."
                    maxLength: 64
                    nullable: true
                    type: string
                required:
                - duration
                - schedule
                type: object
              parameters:
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                description: |-
                  The server's settings, such as work_mem: 16MB. The server checks them before they are used.
                  Default: derived from resources and storageSize.
                maxProperties: 200
                type: object
              paused:
                description: "The operator only reports: it changes nothing, and doesn't even fail over."
                type: boolean
              pod:
                description: Settings for the pods of the members and of the Jobs.
                nullable: true
                properties:
                  affinity:
                    description: >-
                      The members' affinity. Without a podAntiAffinity in it, they prefer different
                      nodes and zones.
                    nullable: true
                    properties:
                      nodeAffinity:
                        description: Describes node affinity scheduling rules for the pod.
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              The scheduler will prefer to schedule pods to nodes that satisfy the affinity
                              expressions specified by this field, but it may choose a node that violates one or
                              more of the expressions. The node that is most preferred is the one with the
                              greatest sum of weights, i.e. for each node that meets all of the scheduling
                              requirements (resource request, requiredDuringScheduling affinity expressions, etc.),
                              compute a sum by iterating through the elements of this field and adding "weight"
                              to the sum if the node matches the corresponding matchExpressions; the node(s)
                              with the highest sum are the most preferred.
                            items:
                              description: >-
                                An empty preferred scheduling term matches all objects with implicit weight 0
                                (i.e. it's a no-op). A null preferred scheduling term matches no objects (i.e. is
                                also a no-op).
                              properties:
                                preference:
                                  description: A node selector term, associated with the corresponding weight.
                                  properties:
                                    matchExpressions:
                                      description: A list of node selector requirements by node's labels.
                                      items:
                                        description: >-
                                          A node selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              Represents a key's relationship to a set of values. Valid operators are In,
                                              NotIn, Exists, DoesNotExist. Gt, and Lt.
                                            type: string
                                          values:
                                            description: >-
                                              An array of string values. If the operator is In or NotIn, the values array
                                              must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                              be empty. If the operator is Gt or Lt, the values array must have a single
                                              element, which will be interpreted as an integer. This array is replaced during a
                                              strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchFields:
                                      description: A list of node selector requirements by node's fields.
                                      items:
                                        description: >-
                                          A node selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              Represents a key's relationship to a set of values. Valid operators are In,
                                              NotIn, Exists, DoesNotExist. Gt, and Lt.
                                            type: string
                                          values:
                                            description: >-
                                              An array of string values. If the operator is In or NotIn, the values array
                                              must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                              be empty. If the operator is Gt or Lt, the values array must have a single
                                              element, which will be interpreted as an integer. This array is replaced during a
                                              strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                  type: object
                                weight:
                                  description: >-
                                    Weight associated with matching the corresponding nodeSelectorTerm, in the
                                    range 1-100.
                                  format: int32
                                  type: integer
                              required:
                              - preference
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              If the affinity requirements specified by this field are not met at scheduling
                              time, the pod will not be scheduled onto the node. If the affinity requirements
                              specified by this field cease to be met at some point during pod execution (e.g.
                              due to an update), the system may or may not try to eventually evict the pod from
                              its node.
                            properties:
                              nodeSelectorTerms:
                                description: Required. A list of node selector terms. The terms are ORed.
                                items:
                                  description: >-
                                    A null or empty node selector term matches no objects. The requirements of them
                                    are ANDed. The TopologySelectorTerm type implements a subset of the
                                    NodeSelectorTerm.
                                  properties:
                                    matchExpressions:
                                      description: A list of node selector requirements by node's labels.
                                      items:
                                        description: >-
                                          A node selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              Represents a key's relationship to a set of values. Valid operators are In,
                                              NotIn, Exists, DoesNotExist. Gt, and Lt.
                                            type: string
                                          values:
                                            description: >-
                                              An array of string values. If the operator is In or NotIn, the values array
                                              must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                              be empty. If the operator is Gt or Lt, the values array must have a single
                                              element, which will be interpreted as an integer. This array is replaced during a
                                              strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchFields:
                                      description: A list of node selector requirements by node's fields.
                                      items:
                                        description: >-
                                          A node selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              Represents a key's relationship to a set of values. Valid operators are In,
                                              NotIn, Exists, DoesNotExist. Gt, and Lt.
                                            type: string
                                          values:
                                            description: >-
                                              An array of string values. If the operator is In or NotIn, the values array
                                              must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                              be empty. If the operator is Gt or Lt, the values array must have a single
                                              element, which will be interpreted as an integer. This array is replaced during a
                                              strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                  type: object
                                type: array
                            required:
                            - nodeSelectorTerms
                            type: object
                        type: object
                      podAffinity:
                        description: >-
                          Describes pod affinity scheduling rules (e.g. co-locate this pod in the same
                          node, zone, etc. as some other pod(s)).
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              The scheduler will prefer to schedule pods to nodes that satisfy the affinity
                              expressions specified by this field, but it may choose a node that violates one or
                              more of the expressions. The node that is most preferred is the one with the
                              greatest sum of weights, i.e. for each node that meets all of the scheduling
                              requirements (resource request, requiredDuringScheduling affinity expressions, etc.),
                              compute a sum by iterating through the elements of this field and adding "weight"
                              to the sum if the node has pods which matches the corresponding podAffinityTerm;
                              the node(s) with the highest sum are the most preferred.
                            items:
                              description: >-
                                The weights of all of the matched WeightedPodAffinityTerm fields are added
                                per-node to find the most preferred node(s)
                              properties:
                                podAffinityTerm:
                                  description: Required. A pod affinity term, associated with the corresponding weight.
                                  properties:
                                    labelSelector:
                                      description: >-
                                        A label query over a set of resources, in this case pods. If it's null, this
                                        PodAffinityTerm matches with no Pods.
                                      properties:
                                        matchExpressions:
                                          description: >-
                                            matchExpressions is a list of label selector requirements. The requirements are
                                            ANDed.
                                          items:
                                            description: >-
                                              A label selector requirement is a selector that contains values, a key, and an
                                              operator that relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: >-
                                                  operator represents a key's relationship to a set of values. Valid operators
                                                  are In, NotIn, Exists and DoesNotExist.
                                                type: string
                                              values:
                                                description: >-
                                                  values is an array of string values. If the operator is In or NotIn, the values
                                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                                  array must be empty. This array is replaced during a strategic merge patch.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: >-
                                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                            "key", the operator is "In", and the values array contains only "value". The
                                            requirements are ANDed.
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      description: >-
                                        MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                        into consideration. The keys are used to lookup values from the incoming pod
                                        labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                        select the group of existing pods which pods will be taken into consideration for
                                        the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                        labels will be ignored. The default value is empty. The same key is forbidden to
                                        exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                        set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      description: >-
                                        MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                        into consideration. The keys are used to lookup values from the incoming pod
                                        labels, those key-value labels are merged with `labelSelector` as `key notin
                                        (value)` to select the group of existing pods which pods will be taken into
                                        consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                        incoming pod labels will be ignored. The default value is empty. The same key is
                                        forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                        cannot be set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      description: >-
                                        A label query over the set of namespaces that the term applies to. The term is
                                        applied to the union of the namespaces selected by this field and the ones listed
                                        in the namespaces field. null selector and null or empty namespaces list means
                                        "this pod's namespace". An empty selector ({}) matches all namespaces.
                                      properties:
                                        matchExpressions:
                                          description: >-
                                            matchExpressions is a list of label selector requirements. The requirements are
                                            ANDed.
                                          items:
                                            description: >-
                                              A label selector requirement is a selector that contains values, a key, and an
                                              operator that relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: >-
                                                  operator represents a key's relationship to a set of values. Valid operators
                                                  are In, NotIn, Exists and DoesNotExist.
                                                type: string
                                              values:
                                                description: >-
                                                  values is an array of string values. If the operator is In or NotIn, the values
                                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                                  array must be empty. This array is replaced during a strategic merge patch.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: >-
                                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                            "key", the operator is "In", and the values array contains only "value". The
                                            requirements are ANDed.
                                          type: object
                                      type: object
                                    namespaces:
                                      description: >-
                                        namespaces specifies a static list of namespace names that the term applies to.
                                        The term is applied to the union of the namespaces listed in this field and the
                                        ones selected by namespaceSelector. null or empty namespaces list and null
                                        namespaceSelector means "this pod's namespace".
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      description: >-
                                        This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                        the pods matching the labelSelector in the specified namespaces, where
                                        co-located is defined as running on a node whose value of the label with key topologyKey
                                        matches that of any node on which any of the selected pods is running. Empty
                                        topologyKey is not allowed.
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  description: >-
                                    weight associated with matching the corresponding podAffinityTerm, in the range
                                    1-100.
                                  format: int32
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              If the affinity requirements specified by this field are not met at scheduling
                              time, the pod will not be scheduled onto the node. If the affinity requirements
                              specified by this field cease to be met at some point during pod execution (e.g.
                              due to a pod label update), the system may or may not try to eventually evict the
                              pod from its node. When there are multiple elements, the lists of nodes
                              corresponding to each podAffinityTerm are intersected, i.e. all terms must be satisfied.
                            items:
                              description: >-
                                Defines a set of pods (namely those matching the labelSelector relative to the
                                given namespace(s)) that this pod should be co-located (affinity) or not
                                co-located (anti-affinity) with, where co-located is defined as running on a node whose
                                value of the label with key <topologyKey> matches that of any node on which a pod
                                of the set of pods is running
                              properties:
                                labelSelector:
                                  description: >-
                                    A label query over a set of resources, in this case pods. If it's null, this
                                    PodAffinityTerm matches with no Pods.
                                  properties:
                                    matchExpressions:
                                      description: >-
                                        matchExpressions is a list of label selector requirements. The requirements are
                                        ANDed.
                                      items:
                                        description: >-
                                          A label selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              operator represents a key's relationship to a set of values. Valid operators
                                              are In, NotIn, Exists and DoesNotExist.
                                            type: string
                                          values:
                                            description: >-
                                              values is an array of string values. If the operator is In or NotIn, the values
                                              array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                              array must be empty. This array is replaced during a strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: >-
                                        matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                        matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                        "key", the operator is "In", and the values array contains only "value". The
                                        requirements are ANDed.
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  description: >-
                                    MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                    into consideration. The keys are used to lookup values from the incoming pod
                                    labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                    select the group of existing pods which pods will be taken into consideration for
                                    the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                    labels will be ignored. The default value is empty. The same key is forbidden to
                                    exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                    set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  description: >-
                                    MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                    into consideration. The keys are used to lookup values from the incoming pod
                                    labels, those key-value labels are merged with `labelSelector` as `key notin
                                    (value)` to select the group of existing pods which pods will be taken into
                                    consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                    incoming pod labels will be ignored. The default value is empty. The same key is
                                    forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                    cannot be set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  description: >-
                                    A label query over the set of namespaces that the term applies to. The term is
                                    applied to the union of the namespaces selected by this field and the ones listed
                                    in the namespaces field. null selector and null or empty namespaces list means
                                    "this pod's namespace". An empty selector ({}) matches all namespaces.
                                  properties:
                                    matchExpressions:
                                      description: >-
                                        matchExpressions is a list of label selector requirements. The requirements are
                                        ANDed.
                                      items:
                                        description: >-
                                          A label selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              operator represents a key's relationship to a set of values. Valid operators
                                              are In, NotIn, Exists and DoesNotExist.
                                            type: string
                                          values:
                                            description: >-
                                              values is an array of string values. If the operator is In or NotIn, the values
                                              array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                              array must be empty. This array is replaced during a strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: >-
                                        matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                        matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                        "key", the operator is "In", and the values array contains only "value". The
                                        requirements are ANDed.
                                      type: object
                                  type: object
                                namespaces:
                                  description: >-
                                    namespaces specifies a static list of namespace names that the term applies to.
                                    The term is applied to the union of the namespaces listed in this field and the
                                    ones selected by namespaceSelector. null or empty namespaces list and null
                                    namespaceSelector means "this pod's namespace".
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  description: >-
                                    This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                    the pods matching the labelSelector in the specified namespaces, where
                                    co-located is defined as running on a node whose value of the label with key topologyKey
                                    matches that of any node on which any of the selected pods is running. Empty
                                    topologyKey is not allowed.
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                        type: object
                      podAntiAffinity:
                        description: >-
                          Describes pod anti-affinity scheduling rules (e.g. avoid putting this pod in
                          the same node, zone, etc. as some other pod(s)).
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              The scheduler will prefer to schedule pods to nodes that satisfy the
                              anti-affinity expressions specified by this field, but it may choose a node that violates
                              one or more of the expressions. The node that is most preferred is the one with
                              the greatest sum of weights, i.e. for each node that meets all of the scheduling
                              requirements (resource request, requiredDuringScheduling anti-affinity expressions,
                              etc.), compute a sum by iterating through the elements of this field and adding
                              "weight" to the sum if the node has pods which matches the corresponding
                              podAffinityTerm; the node(s) with the highest sum are the most preferred.
                            items:
                              description: >-
                                The weights of all of the matched WeightedPodAffinityTerm fields are added
                                per-node to find the most preferred node(s)
                              properties:
                                podAffinityTerm:
                                  description: Required. A pod affinity term, associated with the corresponding weight.
                                  properties:
                                    labelSelector:
                                      description: >-
                                        A label query over a set of resources, in this case pods. If it's null, this
                                        PodAffinityTerm matches with no Pods.
                                      properties:
                                        matchExpressions:
                                          description: >-
                                            matchExpressions is a list of label selector requirements. The requirements are
                                            ANDed.
                                          items:
                                            description: >-
                                              A label selector requirement is a selector that contains values, a key, and an
                                              operator that relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: >-
                                                  operator represents a key's relationship to a set of values. Valid operators
                                                  are In, NotIn, Exists and DoesNotExist.
                                                type: string
                                              values:
                                                description: >-
                                                  values is an array of string values. If the operator is In or NotIn, the values
                                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                                  array must be empty. This array is replaced during a strategic merge patch.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: >-
                                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                            "key", the operator is "In", and the values array contains only "value". The
                                            requirements are ANDed.
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      description: >-
                                        MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                        into consideration. The keys are used to lookup values from the incoming pod
                                        labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                        select the group of existing pods which pods will be taken into consideration for
                                        the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                        labels will be ignored. The default value is empty. The same key is forbidden to
                                        exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                        set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      description: >-
                                        MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                        into consideration. The keys are used to lookup values from the incoming pod
                                        labels, those key-value labels are merged with `labelSelector` as `key notin
                                        (value)` to select the group of existing pods which pods will be taken into
                                        consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                        incoming pod labels will be ignored. The default value is empty. The same key is
                                        forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                        cannot be set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      description: >-
                                        A label query over the set of namespaces that the term applies to. The term is
                                        applied to the union of the namespaces selected by this field and the ones listed
                                        in the namespaces field. null selector and null or empty namespaces list means
                                        "this pod's namespace". An empty selector ({}) matches all namespaces.
                                      properties:
                                        matchExpressions:
                                          description: >-
                                            matchExpressions is a list of label selector requirements. The requirements are
                                            ANDed.
                                          items:
                                            description: >-
                                              A label selector requirement is a selector that contains values, a key, and an
                                              operator that relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: >-
                                                  operator represents a key's relationship to a set of values. Valid operators
                                                  are In, NotIn, Exists and DoesNotExist.
                                                type: string
                                              values:
                                                description: >-
                                                  values is an array of string values. If the operator is In or NotIn, the values
                                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                                  array must be empty. This array is replaced during a strategic merge patch.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: >-
                                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                            "key", the operator is "In", and the values array contains only "value". The
                                            requirements are ANDed.
                                          type: object
                                      type: object
                                    namespaces:
                                      description: >-
                                        namespaces specifies a static list of namespace names that the term applies to.
                                        The term is applied to the union of the namespaces listed in this field and the
                                        ones selected by namespaceSelector. null or empty namespaces list and null
                                        namespaceSelector means "this pod's namespace".
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      description: >-
                                        This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                        the pods matching the labelSelector in the specified namespaces, where
                                        co-located is defined as running on a node whose value of the label with key topologyKey
                                        matches that of any node on which any of the selected pods is running. Empty
                                        topologyKey is not allowed.
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  description: >-
                                    weight associated with matching the corresponding podAffinityTerm, in the range
                                    1-100.
                                  format: int32
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              If the anti-affinity requirements specified by this field are not met at
                              scheduling time, the pod will not be scheduled onto the node. If the anti-affinity
                              requirements specified by this field cease to be met at some point during pod
                              execution (e.g. due to a pod label update), the system may or may not try to eventually
                              evict the pod from its node. When there are multiple elements, the lists of nodes
                              corresponding to each podAffinityTerm are intersected, i.e. all terms must be
                              satisfied.
                            items:
                              description: >-
                                Defines a set of pods (namely those matching the labelSelector relative to the
                                given namespace(s)) that this pod should be co-located (affinity) or not
                                co-located (anti-affinity) with, where co-located is defined as running on a node whose
                                value of the label with key <topologyKey> matches that of any node on which a pod
                                of the set of pods is running
                              properties:
                                labelSelector:
                                  description: >-
                                    A label query over a set of resources, in this case pods. If it's null, this
                                    PodAffinityTerm matches with no Pods.
                                  properties:
                                    matchExpressions:
                                      description: >-
                                        matchExpressions is a list of label selector requirements. The requirements are
                                        ANDed.
                                      items:
                                        description: >-
                                          A label selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              operator represents a key's relationship to a set of values. Valid operators
                                              are In, NotIn, Exists and DoesNotExist.
                                            type: string
                                          values:
                                            description: >-
                                              values is an array of string values. If the operator is In or NotIn, the values
                                              array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                              array must be empty. This array is replaced during a strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: >-
                                        matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                        matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                        "key", the operator is "In", and the values array contains only "value". The
                                        requirements are ANDed.
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  description: >-
                                    MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                    into consideration. The keys are used to lookup values from the incoming pod
                                    labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                    select the group of existing pods which pods will be taken into consideration for
                                    the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                    labels will be ignored. The default value is empty. The same key is forbidden to
                                    exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                    set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  description: >-
                                    MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                    into consideration. The keys are used to lookup values from the incoming pod
                                    labels, those key-value labels are merged with `labelSelector` as `key notin
                                    (value)` to select the group of existing pods which pods will be taken into
                                    consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                    incoming pod labels will be ignored. The default value is empty. The same key is
                                    forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                    cannot be set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  description: >-
                                    A label query over the set of namespaces that the term applies to. The term is
                                    applied to the union of the namespaces selected by this field and the ones listed
                                    in the namespaces field. null selector and null or empty namespaces list means
                                    "this pod's namespace". An empty selector ({}) matches all namespaces.
                                  properties:
                                    matchExpressions:
                                      description: >-
                                        matchExpressions is a list of label selector requirements. The requirements are
                                        ANDed.
                                      items:
                                        description: >-
                                          A label selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              operator represents a key's relationship to a set of values. Valid operators
                                              are In, NotIn, Exists and DoesNotExist.
                                            type: string
                                          values:
                                            description: >-
                                              values is an array of string values. If the operator is In or NotIn, the values
                                              array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                              array must be empty. This array is replaced during a strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: >-
                                        matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                        matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                        "key", the operator is "In", and the values array contains only "value". The
                                        requirements are ANDed.
                                      type: object
                                  type: object
                                namespaces:
                                  description: >-
                                    namespaces specifies a static list of namespace names that the term applies to.
                                    The term is applied to the union of the namespaces listed in this field and the
                                    ones selected by namespaceSelector. null or empty namespaces list and null
                                    namespaceSelector means "this pod's namespace".
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  description: >-
                                    This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                    the pods matching the labelSelector in the specified namespaces, where
                                    co-located is defined as running on a node whose value of the label with key topologyKey
                                    matches that of any node on which any of the selected pods is running. Empty
                                    topologyKey is not allowed.
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                        type: object
                    type: object
                  annotations:
                    additionalProperties:
                      type: string
                    description: More annotations.
                    maxProperties: 100
                    type: object
                    x-kubernetes-validations:
                    - message: "must not have the operator's own keys: db.example.com/… and app.kubernetes.io/managed-by"
                      rule: >-
                        self.all(key, !key.startsWith('db.example.com/') && key !=
                        'app.kubernetes.io/managed-by')
                  env:
                    description: >-
                      More environment variables for the server's container and the Jobs', as in a
                      Pod.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 100
                    type: array
                  initContainers:
                    description: >-
                      Containers that run first, in members and Jobs. They can mount only those
                      volumes.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 10
                    type: array
                  labels:
                    additionalProperties:
                      type: string
                    description: More labels.
                    maxProperties: 100
                    type: object
                    x-kubernetes-validations:
                    - message: "must not have the operator's own keys: db.example.com/… and app.kubernetes.io/managed-by"
                      rule: >-
                        self.all(key, !key.startsWith('db.example.com/') && key !=
                        'app.kubernetes.io/managed-by')
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: The labels that a node must have.
                    type: object
                  priorityClassName:
                    description: The pods' PriorityClass.
                    maxLength: 253
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: "must be a Kubernetes name: lower-case letters, digits, - and dots"
                      rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                  securityContext:
                    description: >-
                      Each field replaces the default's, which passes the restricted level as user
                      999. The groups follow runAsUser.
                    nullable: true
                    properties:
                      appArmorProfile:
                        description: >-
                          appArmorProfile is the AppArmor options to use by the containers in this pod.
                          Note that this field cannot be set when spec.os.name is windows.
                        properties:
                          localhostProfile:
                            description: >-
                              localhostProfile indicates a profile loaded on the node that should be used.
                              The profile must be preconfigured on the node to work. Must match the loaded name
                              of the profile. Must be set if and only if type is "Localhost".
                            type: string
                          type:
                            description: |-
                              type indicates which kind of AppArmor profile will be applied. Valid options are:
                                Localhost - a profile pre-loaded on the node.
                                RuntimeDefault - the container runtime's default profile.
                                Unconfined - no AppArmor enforcement.
                            type: string
                        required:
                        - type
                        type: object
                      fsGroup:
                        description: |-
                          A special supplemental group that applies to all containers in a pod. Some volume types allow the Kubelet to change the ownership of that volume to be owned by the pod:

                          1. The owning GID will be the FSGroup 2. The setgid bit is set (new files created in the volume will be owned by FSGroup) 3. The permission bits are OR'd with rw-rw----

                          If unset, the Kubelet will not modify the ownership and permissions of any volume. Note that this field cannot be set when spec.os.name is windows.
                        format: int64
                        type: integer
                      fsGroupChangePolicy:
                        description: "fsGroupChangePolicy defines behavior of changing ownership and permission of the volume before being exposed inside Pod. This field will only apply to volume types which support fsGroup based ownership(and permissions). It will have no effect on ephemeral volume types such as: secret, configmaps and emptydir. Valid values are \"OnRootMismatch\" and \"Always\". If not specified, \"Always\" is used. Note that this field cannot be set when spec.os.name is windows."
                        type: string
                      runAsGroup:
                        description: >-
                          The GID to run the entrypoint of the container process. Uses runtime default if
                          unset. May also be set in SecurityContext.  If set in both SecurityContext and
                          PodSecurityContext, the value specified in SecurityContext takes precedence for
                          that container. Note that this field cannot be set when spec.os.name is windows.
                        format: int64
                        type: integer
                      runAsNonRoot:
                        description: >-
                          Indicates that the container must run as a non-root user. If true, the Kubelet
                          will validate the image at runtime to ensure that it does not run as UID 0 (root)
                          and fail to start the container if it does. If unset or false, no such
                          validation will be performed. May also be set in SecurityContext.  If set in both
                          SecurityContext and PodSecurityContext, the value specified in SecurityContext takes
                          precedence.
                        type: boolean
                      runAsUser:
                        description: >-
                          The UID to run the entrypoint of the container process. Defaults to user
                          specified in image metadata if unspecified. May also be set in SecurityContext.  If set
                          in both SecurityContext and PodSecurityContext, the value specified in
                          SecurityContext takes precedence for that container. Note that this field cannot be set
                          when spec.os.name is windows.
                        format: int64
                        type: integer
                        x-kubernetes-validations:
                        - message: must not be 0, since neither server runs as root
                          rule: self > 0
                      seLinuxChangePolicy:
                        description: |-
                          seLinuxChangePolicy defines how the container's SELinux label is applied to all volumes used by the Pod. It has no effect on nodes that do not support SELinux or to volumes does not support SELinux. Valid values are "MountOption" and "Recursive".

                          "Recursive" means relabeling of all files on all Pod volumes by the container runtime. This may be slow for large volumes, but allows mixing privileged and unprivileged Pods sharing the same volume on the same node.

                          "MountOption" mounts all eligible Pod volumes with `-o context` mount option. This requires all Pods that share the same volume to use the same SELinux label. It is not possible to share the same volume among privileged and unprivileged Pods. Eligible volumes are in-tree FibreChannel and iSCSI volumes, and all CSI volumes whose CSI driver announces SELinux support by setting spec.seLinuxMount: true in their CSIDriver instance. Other volumes are always re-labelled recursively. "MountOption" value is allowed only when SELinuxMount feature gate is enabled.

                          If not specified and SELinuxMount feature gate is enabled, "MountOption" is used. If not specified and SELinuxMount feature gate is disabled, "MountOption" is used for ReadWriteOncePod volumes and "Recursive" for all other volumes.

                          This field affects only Pods that have SELinux label set, either in PodSecurityContext or in SecurityContext of all containers.

                          All Pods that use the same volume should use the same seLinuxChangePolicy, otherwise some pods can get stuck in ContainerCreating state. Note that this field cannot be set when spec.os.name is windows.
                        type: string
                      seLinuxOptions:
                        description: >-
                          The SELinux context to be applied to all containers. If unspecified, the
                          container runtime will allocate a random SELinux context for each container.  May also
                          be set in SecurityContext.  If set in both SecurityContext and
                          PodSecurityContext, the value specified in SecurityContext takes precedence for that container.
                          Note that this field cannot be set when spec.os.name is windows.
                        properties:
                          level:
                            description: Level is SELinux level label that applies to the container.
                            type: string
                          role:
                            description: Role is a SELinux role label that applies to the container.
                            type: string
                          type:
                            description: Type is a SELinux type label that applies to the container.
                            type: string
                          user:
                            description: User is a SELinux user label that applies to the container.
                            type: string
                        type: object
                      seccompProfile:
                        description: >-
                          The seccomp options to use by the containers in this pod. Note that this field
                          cannot be set when spec.os.name is windows.
                        properties:
                          localhostProfile:
                            description: >-
                              localhostProfile indicates a profile defined in a file on the node should be
                              used. The profile must be preconfigured on the node to work. Must be a descending
                              path, relative to the kubelet's configured seccomp profile location. Must be set
                              if type is "Localhost". Must NOT be set for any other type.
                            type: string
                          type:
                            description: |-
                              type indicates which kind of seccomp profile will be applied. Valid options are:

                              Localhost - a profile defined in a file on the node should be used. RuntimeDefault - the container runtime default profile should be used. Unconfined - no profile should be applied.
                            type: string
                        required:
                        - type
                        type: object
                      supplementalGroups:
                        description: >-
                          A list of groups applied to the first process run in each container, in
                          addition to the container's primary GID and fsGroup (if specified).  If the
                          SupplementalGroupsPolicy feature is enabled, the supplementalGroupsPolicy field determines
                          whether these are in addition to or instead of any group memberships defined in the
                          container image. If unspecified, no additional groups are added, though group
                          memberships defined in the container image may still be used, depending on the
                          supplementalGroupsPolicy field. Note that this field cannot be set when spec.os.name
                          is windows.
                        items:
                          format: int64
                          type: integer
                        type: array
                      supplementalGroupsPolicy:
                        description: >-
                          Defines how supplemental groups of the first container processes are
                          calculated. Valid values are "Merge" and "Strict". If not specified, "Merge" is used.
                          (Alpha) Using the field requires the SupplementalGroupsPolicy feature gate to be
                          enabled and the container runtime must implement support for this feature. Note that
                          this field cannot be set when spec.os.name is windows.
                        type: string
                      sysctls:
                        description: >-
                          Sysctls hold a list of namespaced sysctls used for the pod. Pods with
                          unsupported sysctls (by the container runtime) might fail to launch. Note that this field
                          cannot be set when spec.os.name is windows.
                        items:
                          description: Sysctl defines a kernel parameter to be set
                          properties:
                            name:
                              description: Name of a property to set
                              type: string
                            value:
                              description: Value of a property to set
                              type: string
                          required:
                          - name
                          - value
                          type: object
                        type: array
                      windowsOptions:
                        description: >-
                          The Windows specific settings applied to all containers. If unspecified, the
                          options within a container's SecurityContext will be used. If set in both
                          SecurityContext and PodSecurityContext, the value specified in SecurityContext takes
                          precedence. Note that this field cannot be set when spec.os.name is linux.
                        properties:
                          gmsaCredentialSpec:
                            description: >-
                              GMSACredentialSpec is where the GMSA admission webhook
                              (https://github.com/kubernetes-sigs/windows-gmsa) inlines the contents of the GMSA credential spec named
                              by the GMSACredentialSpecName field.
                            type: string
                          gmsaCredentialSpecName:
                            description: GMSACredentialSpecName is the name of the GMSA credential spec to use.
                            type: string
                          hostProcess:
                            description: >-
                              HostProcess determines if a container should be run as a 'Host Process'
                              container. All of a Pod's containers must have the same effective HostProcess value (it
                              is not allowed to have a mix of HostProcess containers and non-HostProcess
                              containers). In addition, if HostProcess is true then HostNetwork must also be set to
                              true.
                            type: boolean
                          runAsUserName:
                            description: >-
                              The UserName in Windows to run the entrypoint of the container process.
                              Defaults to the user specified in image metadata if unspecified. May also be set in
                              PodSecurityContext. If set in both SecurityContext and PodSecurityContext, the value
                              specified in SecurityContext takes precedence.
                            type: string
                        type: object
                    type: object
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
                  sidecars:
                    description: >-
                      Containers beside each member's server. They can also mount the volume data,
                      read-only.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 10
                    type: array
                  tolerations:
                    description: The taints that the pods tolerate.
                    items:
                      description: >-
                        The pod this Toleration is attached to tolerates any taint that matches the
                        triple <key,value,effect> using the matching operator <operator>.
                      properties:
                        effect:
                          description: >-
                            Effect indicates the taint effect to match. Empty means match all taint
                            effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                          type: string
                        key:
                          description: >-
                            Key is the taint key that the toleration applies to. Empty means match all
                            taint keys. If the key is empty, operator must be Exists; this combination means to
                            match all values and all keys.
                          type: string
                        operator:
                          description: >-
                            Operator represents a key's relationship to the value. Valid operators are
                            Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so
                            that a pod can tolerate all taints of a particular category.
                          type: string
                        tolerationSeconds:
                          description: >-
                            TolerationSeconds represents the period of time the toleration (which must be
                            of effect NoExecute, otherwise this field is ignored) tolerates the taint. By
                            default, it is not set, which means tolerate the taint forever (do not evict). Zero
                            and negative values will be treated as 0 (evict immediately) by the system.
                          format: int64
                          type: integer
                        value:
                          description: >-
                            Value is the taint value the toleration matches to. If the operator is Exists,
                            the value should be empty, otherwise just a regular string.
                          type: string
                      type: object
                    type: array
                  topologySpreadConstraints:
                    description: >-
                      How the members are spread. One without a labelSelector selects this Database's
                      members.
                    items:
                      description: >-
                        TopologySpreadConstraint specifies how to spread matching pods among the given
                        topology.
                      properties:
                        labelSelector:
                          description: >-
                            LabelSelector is used to find matching pods. Pods that match this label
                            selector are counted to determine the number of pods in their corresponding topology
                            domain.
                          properties:
                            matchExpressions:
                              description: >-
                                matchExpressions is a list of label selector requirements. The requirements are
                                ANDed.
                              items:
                                description: >-
                                  A label selector requirement is a selector that contains values, a key, and an
                                  operator that relates the key and values.
                                properties:
                                  key:
                                    description: key is the label key that the selector applies to.
                                    type: string
                                  operator:
                                    description: >-
                                      operator represents a key's relationship to a set of values. Valid operators
                                      are In, NotIn, Exists and DoesNotExist.
                                    type: string
                                  values:
                                    description: >-
                                      values is an array of string values. If the operator is In or NotIn, the values
                                      array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                      array must be empty. This array is replaced during a strategic merge patch.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: >-
                                matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                "key", the operator is "In", and the values array contains only "value". The
                                requirements are ANDed.
                              type: object
                          type: object
                        matchLabelKeys:
                          description: |-
                            MatchLabelKeys is a set of pod label keys to select the pods over which spreading will be calculated. The keys are used to lookup values from the incoming pod labels, those key-value labels are ANDed with labelSelector to select the group of existing pods over which spreading will be calculated for the incoming pod. The same key is forbidden to exist in both MatchLabelKeys and LabelSelector. MatchLabelKeys cannot be set when LabelSelector isn't set. Keys that don't exist in the incoming pod labels will be ignored. A null or empty list means only match against labelSelector.

                            This is a beta field and requires the MatchLabelKeysInPodTopologySpread feature gate to be enabled (enabled by default).
                          items:
                            type: string
                          type: array
                        maxSkew:
                          description: "MaxSkew describes the degree to which pods may be unevenly distributed. When `whenUnsatisfiable=DoNotSchedule`, it is the maximum permitted difference between the number of matching pods in the target topology and the global minimum. The global minimum is the minimum number of matching pods in an eligible domain or zero if the number of eligible domains is less than MinDomains. For example, in a 3-zone cluster, MaxSkew is set to 1, and pods with the same labelSelector spread as 2/2/1: In this case, the global minimum is 1. | zone1 | zone2 | zone3 | |  P P  |  P P  |   P   | - if MaxSkew is 1, incoming pod can only be scheduled to zone3 to become 2/2/2; scheduling it onto zone1(zone2) would make the ActualSkew(3-1) on zone1(zone2) violate MaxSkew(1). - if MaxSkew is 2, incoming pod can be scheduled onto any zone. When `whenUnsatisfiable=ScheduleAnyway`, it is used to give higher precedence to topologies that satisfy it. It's a required field. Default value is 1 and 0 is not allowed."
                          format: int32
                          type: integer
                        minDomains:
                          description: |-
                            MinDomains indicates a minimum number of eligible domains. When the number of eligible domains with matching topology keys is less than minDomains, Pod Topology Spread treats "global minimum" as 0, and then the calculation of Skew is performed. And when the number of eligible domains with matching topology keys equals or greater than minDomains, this value has no effect on scheduling. As a result, when the number of eligible domains is less than minDomains, scheduler won't schedule more than maxSkew Pods to those domains. If value is nil, the constraint behaves as if MinDomains is equal to 1. Valid values are integers greater than 0. When value is not nil, WhenUnsatisfiable must be DoNotSchedule.

                            For example, in a 3-zone cluster, MaxSkew is set to 2, MinDomains is set to 5 and pods with the same labelSelector spread as 2/2/2: | zone1 | zone2 | zone3 | |  P P  |  P P  |  P P  | The number of domains is less than 5(MinDomains), so "global minimum" is treated as 0. In this situation, new pod with the same labelSelector cannot be scheduled, because computed skew will be 3(3 - 0) if new Pod is scheduled to any of the three zones, it will violate MaxSkew.
                          format: int32
                          type: integer
                        nodeAffinityPolicy:
                          description: |-
                            NodeAffinityPolicy indicates how we will treat Pod's nodeAffinity/nodeSelector when calculating pod topology spread skew. Options are: - Honor: only nodes matching nodeAffinity/nodeSelector are included in the calculations. - Ignore: nodeAffinity/nodeSelector are ignored. All nodes are included in the calculations.

                            If this value is nil, the behavior is equivalent to the Honor policy.
                          type: string
                        nodeTaintsPolicy:
                          description: |-
                            NodeTaintsPolicy indicates how we will treat node taints when calculating pod topology spread skew. Options are: - Honor: nodes without taints, along with tainted nodes for which the incoming pod has a toleration, are included. - Ignore: node taints are ignored. All nodes are included.

                            If this value is nil, the behavior is equivalent to the Ignore policy.
                          type: string
                        topologyKey:
                          description: >-
                            TopologyKey is the key of node labels. Nodes that have a label with this key
                            and identical values are considered to be in the same topology. We consider each
                            <key, value> as a "bucket", and try to put balanced number of pods into each
                            bucket. We define a domain as a particular instance of a topology. Also, we define an
                            eligible domain as a domain whose nodes meet the requirements of
                            nodeAffinityPolicy and nodeTaintsPolicy. e.g. If TopologyKey is "kubernetes.io/hostname", each
                            Node is a domain of that topology. And, if TopologyKey is
                            "topology.kubernetes.io/zone", each zone is a domain of that topology. It's a required field.
                          type: string
                        whenUnsatisfiable:
                          description: |-
                            WhenUnsatisfiable indicates how to deal with a pod if it doesn't satisfy the spread constraint. - DoNotSchedule (default) tells the scheduler not to schedule it. - ScheduleAnyway tells the scheduler to schedule the pod in any location,
                              but giving higher precedence to topologies that would help reduce the
                              skew.
                            A constraint is considered "Unsatisfiable" for an incoming pod if and only if every possible node assignment for that pod would violate "MaxSkew" on some topology. For example, in a 3-zone cluster, MaxSkew is set to 1, and pods with the same labelSelector spread as 3/1/1: | zone1 | zone2 | zone3 | | P P P |   P   |   P   | If WhenUnsatisfiable is set to DoNotSchedule, incoming pod can only be scheduled to zone2(zone3) to become 3/2/1(3/1/2) as ActualSkew(2-1) on zone2(zone3) satisfies MaxSkew(1). In other words, the cluster can still be imbalanced, but scheduler won't make it *more* imbalanced. It's a required field.
                          type: string
                      required:
                      - maxSkew
                      - topologyKey
                      - whenUnsatisfiable
                      type: object
                    type: array
                  volumeMounts:
                    description: Where the server's container and the Jobs' mount those volumes.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 32
                    type: array
                  volumes:
                    description: More volumes, as in a Pod.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 32
                    type: array
                type: object
              replicas:
                default: 1
                description: "The number of members, the primary included: 1 to 16. At most five vote, and the others only serve reads."
                format: int32
                maximum: 16.0
                minimum: 1.0
                type: integer
              replication:
                description: How commits are copied, and when a primary is replaced.
                nullable: true
                properties:
                  durability:
                    description: |-
                      With too few replicas, Required makes commits wait and Preferred goes on with fewer copies.
                      Default: Preferred for 2 members, otherwise Required. Any letter case will do.
                    maxLength: 32
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: must be one of Required, Preferred
                      rule: self.lowerAscii() in ['required', 'preferred']
                  failoverTimeoutSeconds:
                    description: "The seconds of silence after which a primary is replaced. Default: 3."
                    format: int32
                    maximum: 3600.0
                    minimum: 2.0
                    nullable: true
                    type: integer
                  maxLagSeconds:
                    description: "A replica whose rows may be older than so many seconds serves no reads until it has caught up. Default: 30."
                    format: int32
                    maximum: 86400.0
                    minimum: 5.0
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
                  azure:
                    description: The same in Azure Blob Storage.
                    nullable: true
                    properties:
                      account:
                        description: The storage account's name.
                        maxLength: 24
                        type: string
                        x-kubernetes-validations:
                        - message: "must be a storage account's name alone: lower-case letters and digits"
                          rule: self.matches('^[a-z0-9]+$')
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
                      container:
                        description: The container's name. It must exist.
                        maxLength: 63
                        type: string
                        x-kubernetes-validations:
                        - message: must be a container's name alone; a path goes into prefix
                          rule: self.matches('^[-a-z0-9]+$')
                      credentialsSecretRef:
                        description: "A Secret with AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN. Default: the pod's cloud identity."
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
                        description: "The account's URL, without the container. Default: that in Azure's public cloud."
                        maxLength: 512
                        nullable: true
                        type: string
                        x-kubernetes-validations:
                        - message: must be a URL that starts with https:// or http://, without a user or a query
                          rule: >-
                            self.matches('^https?://[-A-Za-z0-9._:\\[\\]]+(/[-A-Za-z0-9._/]*)?$') &&
                            isURL(self)
                      prefix:
                        description: "The path in the container under which NAMESPACE/NAME/ARCHIVE/ goes. Default: none."
                        maxLength: 512
                        nullable: true
                        type: string
                        x-kubernetes-validations:
                        - message: must be a path of letters, digits, -, _, = and dots, such as backups/production
                          rule: self.matches('^[-A-Za-z0-9._/=]*$') && !self.matches('(^|/)[.][.]?(/|$)')
                    required:
                    - account
                    - container
                    type: object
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
                  gcs:
                    description: The same in Google Cloud Storage.
                    nullable: true
                    properties:
                      bucket:
                        description: The bucket's name. It must exist.
                        maxLength: 255
                        type: string
                        x-kubernetes-validations:
                        - message: >-
                            must be a bucket's name alone, without s3://, gs:// or a path; the path goes
                            into prefix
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
                        description: "A service account's key, as the JSON file that Google gives. Default: the pod's cloud identity."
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
                      endpoint:
                        description: "The store's URL, without the bucket. Default: Google's own."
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
                    required:
                    - bucket
                    type: object
                  image:
                    description: |-
                      The image that opens a backup of an earlier major version, which is then upgraded.
                      Default: the image that made the backup.
                    maxLength: 512
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: must be an image reference, without spaces
                      rule: self.matches('^[^[:space:]]+$')
                  s3:
                    description: The S3 bucket that holds the backups.
                    nullable: true
                    properties:
                      bucket:
                        description: The bucket's name. It must exist.
                        maxLength: 255
                        type: string
                        x-kubernetes-validations:
                        - message: >-
                            must be a bucket's name alone, without s3://, gs:// or a path; the path goes
                            into prefix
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
                      checksums:
                        description: "Whether uploads carry a checksum, which Object Lock needs. Turn it off for a store that refuses them. Default: true."
                        nullable: true
                        type: boolean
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
                    description: "With a bucket or claimName: the Database that made the backups. It need not exist any more."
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
                - message: must have exactly one of database, s3, gcs, azure and claimName
                  rule: "[has(self.database), has(self.s3), has(self.gcs), has(self.azure), has(self.claimName)].filter(given, given).size() == 1"
                - message: must have source with a bucket or claimName, and not with database
                  rule: has(self.source) != has(self.database)
                - message: must not have both backup and time; remove one
                  rule: "!has(self.backup) || !has(self.time)"
              secretMetadata:
                description: More labels and annotations for NAME-credentials and the users' Secrets.
                nullable: true
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: More annotations.
                    maxProperties: 32
                    type: object
                    x-kubernetes-validations:
                    - message: "must not have the operator's own keys: db.example.com/… and app.kubernetes.io/managed-by"
                      rule: >-
                        self.all(key, !key.startsWith('db.example.com/') && key !=
                        'app.kubernetes.io/managed-by')
                  labels:
                    additionalProperties:
                      type: string
                    description: More labels.
                    maxProperties: 32
                    type: object
                    x-kubernetes-validations:
                    - message: "must not have the operator's own keys: db.example.com/… and app.kubernetes.io/managed-by"
                      rule: >-
                        self.all(key, !key.startsWith('db.example.com/') && key !=
                        'app.kubernetes.io/managed-by')
                type: object
              services:
                description: How the Services are reached.
                nullable: true
                properties:
                  gateway:
                    description: NAME-gateway.
                    nullable: true
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: More annotations, such as those of a cloud's load balancer.
                        maxProperties: 100
                        type: object
                        x-kubernetes-validations:
                        - message: "must not have the operator's own keys: db.example.com/… and app.kubernetes.io/managed-by"
                          rule: >-
                            self.all(key, !key.startsWith('db.example.com/') && key !=
                            'app.kubernetes.io/managed-by')
                      loadBalancerSourceRanges:
                        description: "The networks that may reach a LoadBalancer, such as 10.0.0.0/8. Default: all."
                        items:
                          maxLength: 64
                          type: string
                          x-kubernetes-validations:
                          - message: must be a network such as 10.0.0.0/8, or for one address 10.1.2.3/32
                            rule: >-
                              self.matches('^([0-9]{1,3}([.][0-9]{1,3}){3}/(3[0-2]|[12]?[0-9])|[0-9A-Fa-f:]*:[0-9A-Fa-f:]*/[0-9]{1,3})$')
                        maxItems: 200
                        type: array
                      type:
                        default: ClusterIP
                        description: ClusterIP, NodePort or LoadBalancer. Any letter case will do.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: must be one of ClusterIP, NodePort, LoadBalancer
                          rule: self.lowerAscii() in ['clusterip', 'nodeport', 'loadbalancer']
                    type: object
                    x-kubernetes-validations:
                    - message: "loadBalancerSourceRanges needs type: LoadBalancer"
                      rule: "!has(self.loadBalancerSourceRanges) || size(self.loadBalancerSourceRanges) == 0 || self.type.lowerAscii() == 'loadbalancer'"
                  gatewayRead:
                    description: NAME-gateway-read.
                    nullable: true
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: More annotations, such as those of a cloud's load balancer.
                        maxProperties: 100
                        type: object
                        x-kubernetes-validations:
                        - message: "must not have the operator's own keys: db.example.com/… and app.kubernetes.io/managed-by"
                          rule: >-
                            self.all(key, !key.startsWith('db.example.com/') && key !=
                            'app.kubernetes.io/managed-by')
                      loadBalancerSourceRanges:
                        description: "The networks that may reach a LoadBalancer, such as 10.0.0.0/8. Default: all."
                        items:
                          maxLength: 64
                          type: string
                          x-kubernetes-validations:
                          - message: must be a network such as 10.0.0.0/8, or for one address 10.1.2.3/32
                            rule: >-
                              self.matches('^([0-9]{1,3}([.][0-9]{1,3}){3}/(3[0-2]|[12]?[0-9])|[0-9A-Fa-f:]*:[0-9A-Fa-f:]*/[0-9]{1,3})$')
                        maxItems: 200
                        type: array
                      type:
                        default: ClusterIP
                        description: ClusterIP, NodePort or LoadBalancer. Any letter case will do.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: must be one of ClusterIP, NodePort, LoadBalancer
                          rule: self.lowerAscii() in ['clusterip', 'nodeport', 'loadbalancer']
                    type: object
                    x-kubernetes-validations:
                    - message: "loadBalancerSourceRanges needs type: LoadBalancer"
                      rule: "!has(self.loadBalancerSourceRanges) || size(self.loadBalancerSourceRanges) == 0 || self.type.lowerAscii() == 'loadbalancer'"
                  primary:
                    description: NAME-primary.
                    nullable: true
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: More annotations, such as those of a cloud's load balancer.
                        maxProperties: 100
                        type: object
                        x-kubernetes-validations:
                        - message: "must not have the operator's own keys: db.example.com/… and app.kubernetes.io/managed-by"
                          rule: >-
                            self.all(key, !key.startsWith('db.example.com/') && key !=
                            'app.kubernetes.io/managed-by')
                      loadBalancerSourceRanges:
                        description: "The networks that may reach a LoadBalancer, such as 10.0.0.0/8. Default: all."
                        items:
                          maxLength: 64
                          type: string
                          x-kubernetes-validations:
                          - message: must be a network such as 10.0.0.0/8, or for one address 10.1.2.3/32
                            rule: >-
                              self.matches('^([0-9]{1,3}([.][0-9]{1,3}){3}/(3[0-2]|[12]?[0-9])|[0-9A-Fa-f:]*:[0-9A-Fa-f:]*/[0-9]{1,3})$')
                        maxItems: 200
                        type: array
                      type:
                        default: ClusterIP
                        description: ClusterIP, NodePort or LoadBalancer. Any letter case will do.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: must be one of ClusterIP, NodePort, LoadBalancer
                          rule: self.lowerAscii() in ['clusterip', 'nodeport', 'loadbalancer']
                    type: object
                    x-kubernetes-validations:
                    - message: "loadBalancerSourceRanges needs type: LoadBalancer"
                      rule: "!has(self.loadBalancerSourceRanges) || size(self.loadBalancerSourceRanges) == 0 || self.type.lowerAscii() == 'loadbalancer'"
                  replicas:
                    description: NAME-replicas.
                    nullable: true
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: More annotations, such as those of a cloud's load balancer.
                        maxProperties: 100
                        type: object
                        x-kubernetes-validations:
                        - message: "must not have the operator's own keys: db.example.com/… and app.kubernetes.io/managed-by"
                          rule: >-
                            self.all(key, !key.startsWith('db.example.com/') && key !=
                            'app.kubernetes.io/managed-by')
                      loadBalancerSourceRanges:
                        description: "The networks that may reach a LoadBalancer, such as 10.0.0.0/8. Default: all."
                        items:
                          maxLength: 64
                          type: string
                          x-kubernetes-validations:
                          - message: must be a network such as 10.0.0.0/8, or for one address 10.1.2.3/32
                            rule: >-
                              self.matches('^([0-9]{1,3}([.][0-9]{1,3}){3}/(3[0-2]|[12]?[0-9])|[0-9A-Fa-f:]*:[0-9A-Fa-f:]*/[0-9]{1,3})$')
                        maxItems: 200
                        type: array
                      type:
                        default: ClusterIP
                        description: ClusterIP, NodePort or LoadBalancer. Any letter case will do.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: must be one of ClusterIP, NodePort, LoadBalancer
                          rule: self.lowerAscii() in ['clusterip', 'nodeport', 'loadbalancer']
                    type: object
                    x-kubernetes-validations:
                    - message: "loadBalancerSourceRanges needs type: LoadBalancer"
                      rule: "!has(self.loadBalancerSourceRanges) || size(self.loadBalancerSourceRanges) == 0 || self.type.lowerAscii() == 'loadbalancer'"
                type: object
              standby:
                description: |-
                  Serve only reads, and follow another Database's archive. Adding it to a Database that takes writes hands over
                  to the source. Removing it takes over, once the source has handed over.
                nullable: true
                properties:
                  azure:
                    description: The same in Azure Blob Storage.
                    nullable: true
                    properties:
                      account:
                        description: The storage account's name.
                        maxLength: 24
                        type: string
                        x-kubernetes-validations:
                        - message: "must be a storage account's name alone: lower-case letters and digits"
                          rule: self.matches('^[a-z0-9]+$')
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
                      container:
                        description: The container's name. It must exist.
                        maxLength: 63
                        type: string
                        x-kubernetes-validations:
                        - message: must be a container's name alone; a path goes into prefix
                          rule: self.matches('^[-a-z0-9]+$')
                      credentialsSecretRef:
                        description: "A Secret with AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN. Default: the pod's cloud identity."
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
                        description: "The account's URL, without the container. Default: that in Azure's public cloud."
                        maxLength: 512
                        nullable: true
                        type: string
                        x-kubernetes-validations:
                        - message: must be a URL that starts with https:// or http://, without a user or a query
                          rule: >-
                            self.matches('^https?://[-A-Za-z0-9._:\\[\\]]+(/[-A-Za-z0-9._/]*)?$') &&
                            isURL(self)
                      prefix:
                        description: "The path in the container under which NAMESPACE/NAME/ARCHIVE/ goes. Default: none."
                        maxLength: 512
                        nullable: true
                        type: string
                        x-kubernetes-validations:
                        - message: must be a path of letters, digits, -, _, = and dots, such as backups/production
                          rule: self.matches('^[-A-Za-z0-9._/=]*$') && !self.matches('(^|/)[.][.]?(/|$)')
                    required:
                    - account
                    - container
                    type: object
                  encryptionSecretRef:
                    description: The age identities that decrypt its backups and logs.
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
                  gcs:
                    description: The same in Google Cloud Storage.
                    nullable: true
                    properties:
                      bucket:
                        description: The bucket's name. It must exist.
                        maxLength: 255
                        type: string
                        x-kubernetes-validations:
                        - message: >-
                            must be a bucket's name alone, without s3://, gs:// or a path; the path goes
                            into prefix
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
                        description: "A service account's key, as the JSON file that Google gives. Default: the pod's cloud identity."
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
                      endpoint:
                        description: "The store's URL, without the bucket. Default: Google's own."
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
                    required:
                    - bucket
                    type: object
                  s3:
                    description: The S3 bucket, as in the source's spec.backup.
                    nullable: true
                    properties:
                      bucket:
                        description: The bucket's name. It must exist.
                        maxLength: 255
                        type: string
                        x-kubernetes-validations:
                        - message: >-
                            must be a bucket's name alone, without s3://, gs:// or a path; the path goes
                            into prefix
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
                      checksums:
                        description: "Whether uploads carry a checksum, which Object Lock needs. Turn it off for a store that refuses them. Default: true."
                        nullable: true
                        type: boolean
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
                    description: >-
                      The Database to follow, in any cluster. In a swap, it alone may take over from
                      this one.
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
                required:
                - source
                type: object
                x-kubernetes-validations:
                - message: must have exactly one of s3, gcs and azure
                  rule: "[has(self.s3), has(self.gcs), has(self.azure)].filter(given, given).size() == 1"
              storageAutoGrow:
                description: "Grows the volumes before they fill. It never changes storageSize. Default: off."
                nullable: true
                properties:
                  limit:
                    description: The size beyond which they don't grow, such as 100Gi.
                    maxLength: 32
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a Kubernetes quantity such as 10Gi or 10G, with no B at the end
                      rule: type(self) == int || isQuantity(self)
                  thresholdPercent:
                    description: "When one member's volume is this full, all grow by half. Default: 80."
                    format: int32
                    maximum: 95.0
                    minimum: 10.0
                    nullable: true
                    type: integer
                required:
                - limit
                type: object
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
              tls:
                description: Whether clients must use TLS, and the certificate that they see.
                nullable: true
                properties:
                  dnsNames:
                    description: More host names for the generated certificate, such as that of a load balancer.
                    items:
                      maxLength: 253
                      type: string
                      x-kubernetes-validations:
                      - message: must be a host name in lower case, such as db.example.org or *.example.org
                        rule: >-
                          self.matches('^([*][.])?([a-z0-9]([-a-z0-9]*[a-z0-9])?[.])*[a-z]([-a-z0-9]*[a-z0-9])?$')
                    maxItems: 50
                    type: array
                  mode:
                    description: "Required or Optional. Default: Required. With the Secrets of release 0.1.0, Optional while all Services are ClusterIP. Any letter case will do."
                    maxLength: 32
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: must be one of Required, Optional
                      rule: self.lowerAscii() in ['required', 'optional']
                  secretName:
                    description: "A Secret with your own certificate: tls.crt, tls.key and ca.crt. It is watched and never written."
                    maxLength: 253
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: "must be a Kubernetes name: lower-case letters, digits, - and dots"
                      rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                type: object
                x-kubernetes-validations:
                - message: >-
                    must not have both secretName and dnsNames; put the names into your own
                    certificate
                  rule: "!has(self.secretName) || !has(self.dnsNames) || size(self.dnsNames) == 0"
              upgrade:
                description: Where a major upgrade holds, and when it gives up.
                nullable: true
                properties:
                  deadlineSeconds:
                    description: |-
                      It goes back to the old version if all members are stopped for this long, or one of several MySQL members
                      takes this long. Default: three times the rehearsal's time, plus 120 in the first case and 600 in the second.
                    format: int32
                    maximum: 604800.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  holdAt:
                    description: |-
                      Rehearsed stops before any member is touched. On MySQL, Switched stops while the old version can still be
                      gone back to without loss. Remove it to go on. Any letter case will do.
                    maxLength: 32
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: must be one of Rehearsed, Switched
                      rule: self.lowerAscii() in ['rehearsed', 'switched']
                type: object
              users:
                description: >-
                  The users to create, each with a Secret. A user who leaves the list can't log
                  in, and their tables stay.
                items:
                  description: A user who logs in with a password.
                  properties:
                    allow:
                      description: "More rights: dump for a whole dump, with every row and trigger; createDatabases; and on PostgreSQL skipTriggers, for fixtures."
                      items:
                        description: It is one of dump, createDatabases, skipTriggers, in any letter case.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: must be one of dump, createDatabases, skipTriggers
                          rule: self.lowerAscii() in ['dump', 'createdatabases', 'skiptriggers']
                      maxItems: 3
                      type: array
                    connectionLimit:
                      description: "The most sessions that the user may have at once on one member. Default: no limit."
                      format: int32
                      minimum: 1.0
                      nullable: true
                      type: integer
                    databases:
                      description: "The databases that the user may use. The first goes into the user's Secret. An empty list gives none. Default: all of them."
                      items:
                        maxLength: 63
                        type: string
                      maxItems: 200
                      nullable: true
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
                    networks:
                      description: "The networks that the user may connect from, such as 10.0.0.0/8. Default: all."
                      items:
                        format: cidr
                        maxLength: 49
                        type: string
                        x-kubernetes-validations:
                        - message: must be a network such as 10.0.0.0/8, or for one address 10.1.2.3/32
                          rule: >-
                            self.matches('^([0-9]{1,3}([.][0-9]{1,3}){3}/(3[0-2]|[12]?[0-9])|[0-9A-Fa-f:]*:[0-9A-Fa-f:]*/[0-9]{1,3})$')
                      maxItems: 16
                      minItems: 1
                      nullable: true
                      type: array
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
                        readonly reads everything; runtime also changes rows; readwrite also migrates;
                        admin also creates databases and ends sessions. Any letter case will do.
                      maxLength: 32
                      type: string
                      x-kubernetes-validations:
                      - message: must be one of readonly, runtime, readwrite, admin
                        rule: self.lowerAscii() in ['readonly', 'runtime', 'readwrite', 'admin']
                    rotation:
                      description: >-
                        Replaces the password on a schedule, while the old one still works for a time.
                        On PostgreSQL it needs spec.gateway.
                      nullable: true
                      properties:
                        every:
                          description: The age at which a password is replaced, such as 30d.
                          maxLength: 32
                          type: string
                        overlap:
                          description: "How long the old one still works, such as 12h. Default: a day, or half of every if that is less."
                          maxLength: 32
                          nullable: true
                          type: string
                      required:
                      - every
                      type: object
                    secretMetadata:
                      description: More labels and annotations for that Secret, over those of spec.secretMetadata.
                      nullable: true
                      properties:
                        annotations:
                          additionalProperties:
                            type: string
                          description: More annotations.
                          maxProperties: 32
                          type: object
                          x-kubernetes-validations:
                          - message: "must not have the operator's own keys: db.example.com/… and app.kubernetes.io/managed-by"
                            rule: >-
                              self.all(key, !key.startsWith('db.example.com/') && key !=
                              'app.kubernetes.io/managed-by')
                        labels:
                          additionalProperties:
                            type: string
                          description: More labels.
                          maxProperties: 32
                          type: object
                          x-kubernetes-validations:
                          - message: "must not have the operator's own keys: db.example.com/… and app.kubernetes.io/managed-by"
                            rule: >-
                              self.all(key, !key.startsWith('db.example.com/') && key !=
                              'app.kubernetes.io/managed-by')
                      type: object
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
                  x-kubernetes-validations:
                  - message: "allow: createDatabases needs privileges: readwrite"
                    rule: "!has(self.allow) || self.allow.all(a, a.lowerAscii() != 'createdatabases') || self.privileges.lowerAscii() in ['readwrite', 'admin']"
                  - message: >-
                      must not have both rotation and passwordSecretRef, since your own Secret is
                      never written; remove one
                    rule: "!has(self.rotation) || !has(self.passwordSecretRef)"
                maxItems: 500
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              version:
                description: |-
                  The tag of the engine's Docker Official image, in quotes: PostgreSQL 13 to 18, MySQL 8.0.26 and later.
                  A higher major version starts an upgrade.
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
                self.engine.lowerAscii() != 'postgresql' ||
                self.version.matches('^1[3-8]([.][0-9]+)?(-[A-Za-z0-9._-]+)?$')
            - message: >-
                spec.version must be an image tag of MySQL 8.0.26 or later, such as "8.0",
                "8.4" or "9.6"
              rule: >-
                self.engine.lowerAscii() != 'mysql' ||
                self.version.matches('^(8[.]0([.](2[6-9]|[3-9][0-9]))?|8[.][1-4]([.][0-9]+)?|(9|[2-9][0-9])([.][0-9]+){0,2})(-[A-Za-z0-9._-]+)?$')
            - message: spec.users[].name may have at most 32 characters on MySQL
              rule: >-
                self.engine.lowerAscii() != 'mysql' || !has(self.users) || self.users.all(u,
                size(u.name) <= 32)
            - message: spec.databases[].extensions exist only on PostgreSQL; remove them
              rule: >-
                self.engine.lowerAscii() != 'mysql' || !has(self.databases) ||
                self.databases.all(d, !has(d.extensions) || size(d.extensions) == 0)
            - message: >-
                spec.databases[].localeProvider and privateSchemas exist only on PostgreSQL;
                remove them
              rule: >-
                self.engine.lowerAscii() != 'mysql' || !has(self.databases) ||
                self.databases.all(d, !has(d.localeProvider) && !has(d.privateSchemas))
            - message: "spec.users[].allow: MySQL can't skip triggers, and anyone may SET foreign_key_checks = 0; remove skipTriggers"
              rule: >-
                self.engine.lowerAscii() != 'mysql' || !has(self.users) || self.users.all(u,
                !has(u.allow) || u.allow.all(a, a.lowerAscii() != 'skiptriggers'))
            - message: "spec.users[].networks: MySQL can't tell IPv6 networks apart; use IPv4 ones, or ::/0 for all of IPv6"
              rule: >-
                self.engine.lowerAscii() != 'mysql' || !has(self.users) || self.users.all(u,
                !has(u.networks) || u.networks.all(n, !n.contains(':') || n == '::/0'))
            - message: "spec.users[].rotation: PostgreSQL keeps one password, so only a gateway can take two; add spec.gateway, and give that user no networks"
              rule: >-
                self.engine.lowerAscii() != 'postgresql' || !has(self.users) ||
                self.users.all(u, !has(u.rotation) || (has(self.gateway) && !has(u.networks)))
            - message: "spec.upgrade.holdAt: only MySQL can hold after the switch; use Rehearsed"
              rule: >-
                self.engine.lowerAscii() == 'mysql' || !has(self.upgrade) ||
                !has(self.upgrade.holdAt) || self.upgrade.holdAt.lowerAscii() != 'switched'
            - message: spec must not have both import and restore; remove one
              rule: "!has(self.__import__) || !has(self.restore)"
            - message: spec.import can't be added later; import into a new Database
              rule: "!has(self.__import__) || has(oldSelf.__import__)"
            - message: spec.standby takes its data from its source; remove restore and import
              rule: "!has(self.standby) || (!has(self.restore) && !has(self.__import__))"
            - message: "spec.standby: no change stream follows a swap; let their consumers catch up, and remove changeStreams"
              rule: "!has(self.standby) || !has(self.changeStreams) || size(self.changeStreams) == 0"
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
              appliedParameters:
                additionalProperties:
                  type: string
                description: >-
                  The last parameters that a server ran with. They stay in force while those of
                  the spec are refused.
                type: object
              archiveID:
                description: >-
                  Names this data's history, and the directory of its backups. It is new at each
                  initialisation, restore, adoption or promotion of a standby.
                nullable: true
                type: string
              backupLocation:
                description: Where the backups are.
                nullable: true
                type: string
              backupProblem:
                description: >-
                  The operator's own note of what went wrong in the last backup, which outlasts
                  its Job. No part of the API.
                type: object
                x-kubernetes-preserve-unknown-fields: true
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
              blocked:
                description: >-
                  Present while there is no working primary, and `kubectl db promote --force`
                  could make one.
                nullable: true
                properties:
                  epoch:
                    description: The epoch that a forced promotion must name.
                    format: int64
                    type: integer
                  message:
                    description: Why it can't.
                    type: string
                required:
                - epoch
                - message
                type: object
              changeStreams:
                description: The change streams and their Secrets.
                items:
                  description: One change stream.
                  properties:
                    name:
                      description: Its name.
                      type: string
                    protected:
                      description: Whether every replica that serves could go on with it after a failover.
                      type: boolean
                    secretName:
                      description: The Secret with its consumer's account.
                      type: string
                    state:
                      description: >-
                        Pending until it is made, Active while a consumer reads it and otherwise Idle,
                        or Lost.
                      enum:
                      - Pending
                      - Idle
                      - Active
                      - Lost
                      type: string
                  required:
                  - name
                  - protected
                  - secretName
                  - state
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              conditions:
                description: |-
                  Available, Ready, Reconciling, Stalled, Degraded and, with backups, BackupHealthy and ArchivingHealthy.
                  SpecUnused is there while a field has no effect.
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
              gateway:
                description: How the gateway is doing.
                nullable: true
                properties:
                  host:
                    description: The Service that leads through it to the primary.
                    type: string
                  lastMove:
                    description: What became of the sessions in the latest switchover.
                    nullable: true
                    properties:
                      closed:
                        additionalProperties:
                          format: int32
                          type: integer
                        default: {}
                        description: The sessions that were closed, by reason.
                        type: object
                      epoch:
                        default: 0
                        description: The epoch of the primary that stepped down.
                        format: int64
                        type: integer
                      moved:
                        default: 0
                        description: The sessions that were kept.
                        format: int32
                        type: integer
                    type: object
                  readHost:
                    description: The Service that leads through it to the replicas.
                    type: string
                  readyReplicas:
                    description: The number that take clients.
                    format: int32
                    type: integer
                  replicas:
                    description: The number of pods that are asked for.
                    format: int32
                    type: integer
                required:
                - host
                - readHost
                - readyReplicas
                - replicas
                type: object
              import:
                description: How the import is doing.
                nullable: true
                properties:
                  attention:
                    description: What isn't copied, or is different here.
                    items:
                      type: string
                    type: array
                  bytes:
                    default: 0
                    description: Their size at the source.
                    format: int64
                    type: integer
                  bytesCopied:
                    default: 0
                    description: How much of that is copied.
                    format: int64
                    type: integer
                  lagSeconds:
                    description: All that the source had committed this long ago is here.
                    format: int64
                    nullable: true
                    type: integer
                  message:
                    description: What is going on, or what is wrong and its cure.
                    type: string
                  provenAt:
                    description: When every table was found equal to the source's.
                    format: date-time
                    nullable: true
                    type: string
                  secondsLeft:
                    description: An estimate for the rest of the rows.
                    format: int64
                    nullable: true
                    type: integer
                  step:
                    description: >-
                      How far it has got. Refused and Failed need a person. From Opened on, clients
                      enter.
                    enum:
                    - Waiting
                    - Checking
                    - Refused
                    - Copying
                    - CatchingUp
                    - Proving
                    - Following
                    - CuttingOver
                    - Opened
                    - Completed
                    - Failed
                    - Abandoned
                    type: string
                  tables:
                    default: 0
                    description: How many tables the source has.
                    format: int64
                    type: integer
                  tablesCopied:
                    default: 0
                    description: How many of them are copied.
                    format: int64
                    type: integer
                required:
                - message
                - step
                type: object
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
              lifecycle:
                description: The operator's own note of the operation in progress. No part of the API.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              maintenance:
                description: What waits for a maintenance window, and until when.
                nullable: true
                properties:
                  nextWindow:
                    description: When the next window opens.
                    format: date-time
                    nullable: true
                    type: string
                  openUntil:
                    description: When the window ends, while one is open.
                    format: date-time
                    nullable: true
                    type: string
                  pending:
                    description: The changes that wait.
                    items:
                      type: string
                    type: array
                  rolling:
                    description: A rollout has begun in a window, and goes on to its end.
                    type: boolean
                type: object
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
                    reader:
                      description: It is a replica that acknowledges no commit, and can't be elected.
                      type: boolean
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
                - Importing
                - Running
                - Standby
                - BackingUp
                - Updating
                - Scaling
                - FailingOver
                - Degraded
                - Failed
                - Hibernated
                - Terminating
                type: string
              primaryInstance:
                description: The pod that is the primary.
                nullable: true
                type: string
              readSelector:
                description: >-
                  The label selector of the pods whose load comes from reads, over which an
                  autoscaler averages.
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
                  image:
                    description: The image that opens it, if it is of an earlier major version.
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
              standby:
                description: How far a standby has followed its source.
                nullable: true
                properties:
                  dataUntil:
                    description: >-
                      It has every commit of the source up to this moment. A forced promotion loses
                      none before it.
                    format: date-time
                    nullable: true
                    type: string
                  lagSeconds:
                    description: How long ago that moment is, to within about half a minute. The metric is exact.
                    format: int64
                    nullable: true
                    type: integer
                  message:
                    description: What it is doing, or why it can't.
                    type: string
                  sourceVersion:
                    description: The version of the server that made the source's newest backup.
                    nullable: true
                    type: string
                  state:
                    description: HandingOver, Copying, Following, Waiting or Failing.
                    enum:
                    - HandingOver
                    - Copying
                    - Following
                    - Waiting
                    - Failing
                    type: string
                required:
                - message
                - state
                type: object
              storageSize:
                description: >-
                  The size of the largest member's volume. After storageAutoGrow it is more than
                  spec.storageSize.
                nullable: true
                type: string
              upgrade:
                description: How the latest major upgrade is doing.
                nullable: true
                properties:
                  committedAt:
                    description: When it passed its point of no return.
                    format: date-time
                    nullable: true
                    type: string
                  from:
                    description: The version that it began with.
                    type: string
                  message:
                    description: What is going on, or why it failed.
                    type: string
                  rehearsal:
                    description: What the rehearsal found.
                    nullable: true
                    properties:
                      attention:
                        description: What to know about extensions, collations, parameters and accounts.
                        items:
                          type: string
                        type: array
                      needsBytes:
                        description: The free space that each member needs.
                        format: int64
                        type: integer
                      seconds:
                        description: |-
                          How long the copy took to convert, with its indexes. PostgreSQL takes no writes for about so long, plus a
                          restart of its containers.
                        format: int32
                        type: integer
                    required:
                    - needsBytes
                    - seconds
                    type: object
                  request:
                    description: The operator's own note of what was asked for. No part of the API.
                    nullable: true
                    type: string
                  since:
                    description: When that step began.
                    format: date-time
                    type: string
                  step:
                    description: How far it has got. Completed, Reverted and Failed are its ends.
                    enum:
                    - Waiting
                    - Rehearsing
                    - Rehearsed
                    - Preparing
                    - Stopping
                    - Converting
                    - Committed
                    - Starting
                    - Rolling
                    - Switching
                    - Switched
                    - Finishing
                    - Reverting
                    - Completed
                    - Reverted
                    - Failed
                    type: string
                  to:
                    description: >-
                      The version that it goes to. Until the rehearsal has ended, this is
                      spec.version.
                    type: string
                required:
                - from
                - message
                - since
                - step
                - to
                type: object
              users:
                description: The declared users and their Secrets.
                items:
                  description: One declared user.
                  properties:
                    name:
                      description: The user's name.
                      type: string
                    nextRotation:
                      description: When the password is next replaced.
                      format: date-time
                      nullable: true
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
        - message: >-
            spec.import can be removed only once it is done; to give it up, delete the
            Database
          rule: "has(self.spec.__import__) || !has(oldSelf.spec.__import__) || (has(oldSelf.status.__import__) ? oldSelf.status.__import__.step in ['Opened', 'Completed'] : has(oldSelf.status.replication))"
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.readSelector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
