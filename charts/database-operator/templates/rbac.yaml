{{- define "operator.databaseRules" -}}
- {apiGroups: [db.example.com], resources: [databases], verbs: [get, list, watch, patch]}
- {apiGroups: [db.example.com], resources: [databases/status], verbs: [update]}
- {apiGroups: [apps], resources: [statefulsets, deployments], verbs: [get, list, watch, create, update, patch, delete]}
- {apiGroups: [batch], resources: [cronjobs], verbs: [get, list, watch, create, update, patch, delete]}
- {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch, create, delete]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, list, watch, create, update, patch, delete]}
- {apiGroups: [""], resources: [services], verbs: [get, list, watch, create, update, patch, delete]}
- {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, update, delete]}
- {apiGroups: [""], resources: [configmaps], verbs: [get]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [pods], verbs: [list, watch, patch, delete]}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- end }}
{{- define "operator.leaseRules" -}}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ include "operator.name" . }}], verbs: [get, update]}
{{- end }}
{{- define "operator.nodeRules" -}}
- {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
{{- end }}
{{- $name := include "operator.globalName" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "operator.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "operator.labels" . | nindent 4 }}
{{- range .Values.watchNamespaces | default (list "") }}
{{- include "operator.role" (dict "root" $ "name" $name "namespace" . "rules" "operator.databaseRules") }}
{{- end }}
{{- include "operator.role" (dict "root" . "name" (print $name ":lease") "namespace" .Release.Namespace "rules" "operator.leaseRules") }}
{{- if .Values.watchNodes }}
{{- include "operator.role" (dict "root" . "name" (print $name ":nodes") "namespace" "" "rules" "operator.nodeRules") }}
{{- end }}
