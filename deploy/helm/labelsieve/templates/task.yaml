apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "labelsieve.name" . }}-task
  labels: {{- include "labelsieve.labels" . | nindent 4 }}
data: {{ dict "task.toml" .Values.task | toJson }}
{{- with .Values.files }}
# As text, a file that is compressed or is not UTF-8 would be damaged.
binaryData:
  {{- range $name, $content := . }}
  {{ quote $name }}: {{ b64enc $content | quote }}
  {{- end }}
{{- end }}
