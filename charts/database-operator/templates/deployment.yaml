apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "operator.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "operator.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicaCount }}
  selector:
    matchLabels: {{- include "operator.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "operator.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ include "operator.name" . }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      {{- with .Values.affinity }}
      affinity: {{ toJson . }}
      {{- else }}
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        matchLabelKeys: [pod-template-hash]
        labelSelector:
          matchLabels: {{- include "operator.selector" . | nindent 12 }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: operator
        image: {{ include "operator.image" . | quote }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        args:
        - operator
        - {{ print "--agent-image=" (include "operator.image" .) | quote }}
        - --agent-image-pull-policy={{ .Values.image.pullPolicy }}
        {{- range $engine := list "postgresql" "mysql" }}
        {{- $given := list (get $.Values.engineImages $engine).repository (printf "engineImages.%s.repository" $engine) "each Database's spec.version" }}
        - {{ printf "--%s-repository=%s" $engine (include "operator.repository" $given) | quote }}
        {{- end }}
        - --lease-name={{ include "operator.name" . }}
        - --concurrency={{ int .Values.concurrency }}
        - --resync-seconds={{ int .Values.resyncSeconds }}
        - --api-requests-per-second={{ int .Values.apiRequestsPerSecond }}
        - --log-format={{ .Values.log.format }}
        - --log-level={{ .Values.log.level }}
        {{- with .Values.watchNamespaces }}
        - --namespaces={{ join "," . }}
        {{- end }}
        {{- with .Values.selector }}
        - {{ print "--selector=" . | quote }}
        {{- end }}
        {{- if not .Values.watchNodes }}
        - --no-watch-nodes
        {{- end }}
        {{- if kindIs "bool" .Values.openshift | ternary .Values.openshift (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
        - --openshift
        {{- end }}
        env:
        - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        ports:
        - {name: metrics, containerPort: 8080}
        readinessProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 2, timeoutSeconds: 3}
        livenessProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 10, timeoutSeconds: 5}
        resources: {{ include "operator.resources" . }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
{{- if gt (int .Values.replicaCount) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "operator.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "operator.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "operator.selector" . | nindent 6 }}
{{- end }}
