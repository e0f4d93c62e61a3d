{{- if .Values.crds.install }}
{{ .Files.Get "files/databases.yaml" }}
{{- end }}
