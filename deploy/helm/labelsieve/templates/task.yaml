apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "labelsieve.name" . }}-task
  labels: {{- include "labelsieve.labels" . | nindent 4 }}
data: {{ merge (dict "task.toml" .Values.task) .Values.files | toJson }}
