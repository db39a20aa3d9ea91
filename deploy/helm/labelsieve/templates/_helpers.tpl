{{/* The prefix of every object's name. It leaves room for the longest service's name. */}}
{{- define "labelsieve.name" -}}
{{ .Release.Name | trunc 50 | trimSuffix "-" }}
{{- end }}

{{- define "labelsieve.selector" -}}
app.kubernetes.io/name: labelsieve
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "labelsieve.labels" -}}
{{ include "labelsieve.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The task file as JSON, so that a mistake in it stops the install and not the pods. */}}
{{- define "labelsieve.task" -}}
{{- $task := .Values.task | trimPrefix "\ufeff" | fromToml }}
{{- with $task.Error }}{{ fail (print "task: give the text of a task file, as in --set-file task=task.toml; " .) }}{{ end }}
{{- $_ := required "task: the task file has no name" $task.name }}
{{- toJson $task }}
{{- end }}

{{/* A variable from a Secret. It takes a list: the variable's name, the Secret's name, and the key. */}}
{{- define "labelsieve.fromSecret" -}}
{{- if index . 1 }}
- name: {{ index . 0 }}
  valueFrom:
    secretKeyRef: { name: {{ index . 1 | quote }}, key: {{ index . 2 | quote }} }
{{- end }}
{{- end }}
