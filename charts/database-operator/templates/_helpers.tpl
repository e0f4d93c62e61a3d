{{- define "operator.name" -}}
{{- (contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name)) | trunc 56 | trimSuffix "-" -}}
{{- end }}

{{/* For objects outside the release's namespace, where two releases of one name would collide. */}}
{{- define "operator.globalName" -}}
{{ .Release.Namespace }}:{{ include "operator.name" . }}
{{- end }}

{{- define "operator.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "operator.labels" -}}
{{ include "operator.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes a repository, its field's name, and the field that gives its tag. A colon may be a port's, or precede a digest. */}}
{{- define "operator.repository" -}}
{{- if regexMatch ":[^/@]*$" (first .) }}{{ fail (printf "%s has a tag; put that in %s" (index . 1) (last .)) }}{{ end -}}
{{ first . | trim }}
{{- end }}

{{- define "operator.image" -}}
{{ include "operator.repository" (list .Values.image.repository "image.repository" "image.tag") }}:
{{- .Values.image.tag | default "" | trim | default .Chart.AppVersion }}
{{- end }}

{{/* The API server's own refusal names no field. */}}
{{- define "operator.resources" -}}
{{- range $kind := list "requests" "limits" }}
{{- range $name, $size := get ($.Values.resources | default dict) $kind | default dict }}
{{- if not (regexMatch "^[-+]?[0-9.]+[eEinumkKMGTP]*[-+]?[0-9]*$" ($size | default 0 | toString | trim)) }}
{{- fail (printf "resources.%s.%s must be a Kubernetes quantity such as 512Mi or 100m" $kind $name) }}
{{- end }}
{{- end }}
{{- end -}}
{{ toJson .Values.resources }}
{{- end }}

{{/* A Role in .namespace, or without one a ClusterRole, with .rules and bound to the operator. */}}
{{- define "operator.role" }}
{{- $kind := .namespace | empty | ternary "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ .name | quote }}
  {{- with .namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels: {{- include "operator.labels" .root | nindent 4 }}
rules: {{- include .rules .root | nindent 0 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ .name | quote }}
  {{- with .namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels: {{- include "operator.labels" .root | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ .name | quote }}}
subjects:
- {kind: ServiceAccount, name: {{ include "operator.name" .root }}, namespace: {{ .root.Release.Namespace | quote }}}
{{- end }}
