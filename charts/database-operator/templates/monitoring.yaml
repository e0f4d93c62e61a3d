{{- /* After `helm upgrade --reuse-values`, values that the former chart lacked have no defaults. */}}
{{- $monitoring := .Values.monitoring | default dict }}
{{- define "operator.monitoringMetadata" }}
metadata:
  name: {{ include "operator.name" .root }}{{ .suffix }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels: {{ merge (dict) (.labels | default dict) (include "operator.labels" .root | fromYaml) | toJson }}
{{- end }}

{{- with $monitoring.podMonitors }}{{ if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{- include "operator.monitoringMetadata" (dict "root" $ "labels" .labels "suffix" "") }}
spec:
  namespaceSelector:
    matchNames: [{{ $.Release.Namespace | quote }}]
  selector:
    matchLabels: {{- include "operator.selector" $ | nindent 6 }}
  podMetricsEndpoints:
  - port: metrics
    interval: {{ .interval | default "30s" }}
    # A Database's series keep the Database's namespace.
    honorLabels: true
    relabelings:
    - {action: replace, targetLabel: job, replacement: database-operator}
    - {action: replace, targetLabel: release, sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_instance]}
{{- $monitors := . }}
{{- range list "member" "gateway" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{- include "operator.monitoringMetadata" (dict "root" $ "labels" $monitors.labels "suffix" (printf "-%ss" .)) }}
spec:
  namespaceSelector: {{ empty $.Values.watchNamespaces | ternary (dict "any" true) (dict "matchNames" $.Values.watchNamespaces) | toJson }}
  selector:
    matchLabels:
      app.kubernetes.io/managed-by: database-operator
      db.example.com/component: {{ . }}
  podMetricsEndpoints:
  - port: metrics
    interval: {{ $monitors.interval | default "30s" }}
    honorLabels: true
    relabelings:
    - {action: replace, targetLabel: job, replacement: database-{{ . }}s}
    - {action: replace, targetLabel: database, sourceLabels: [__meta_kubernetes_pod_label_db_example_com_database]}
{{- end }}
{{- end }}{{ end }}

{{- with $monitoring.alerts }}{{ if .enabled }}
{{- $alerts := . }}
{{- $group := ($.Files.Get "files/alerts.yaml" | fromYaml).groups | first }}
{{- $names := list }}
{{- $rules := list }}
{{- range $group.rules }}
{{- $names = append $names .alert }}
{{- if not (has .alert ($alerts.disabled | default list)) }}
{{- $_ := set .annotations "runbook_url" (printf "%s#%s" ($alerts.runbookUrl | default "docs/runbooks.md") (lower .alert)) }}
{{- $rules = append $rules . }}
{{- end }}
{{- end }}
{{- range .disabled }}{{ if not (has . $names) }}
{{- fail (printf "monitoring.alerts.disabled: there is no alert %s; choose from %s" . (join ", " $names)) }}
{{- end }}{{ end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{- include "operator.monitoringMetadata" (dict "root" $ "labels" .labels "suffix" "") }}
spec:
  groups:
  - name: {{ $group.name }}
    rules: {{- toYaml $rules | nindent 4 }}
{{- end }}{{ end }}

{{- with $monitoring.dashboard }}{{ if .enabled }}
---
apiVersion: v1
kind: ConfigMap
{{- include "operator.monitoringMetadata" (dict "root" $ "labels" (.labels | default (dict "grafana_dashboard" "1")) "suffix" "-dashboard") }}
data:
  database-operator.json: |- {{- $.Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}{{ end }}
