{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{- $name := include "labelsieve.name" $ }}
# The pods talk to each other only through Kafka and Redis, so all else that comes in is refused.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "labelsieve.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "labelsieve.selector" $ | nindent 6 }}
  policyTypes: [Ingress{{ if .egress }}, Egress{{ end }}]
  {{- with .metricsFrom }}
  ingress:
    - { from: {{ toJson . }}, ports: [{ port: http }] }
  {{- end }}
  {{- with .egress }}
  egress: {{ toJson . }}
  {{- end }}
{{- with .deskFrom }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}-desk
  labels: {{- include "labelsieve.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "labelsieve.selector" $ | nindent 6 }}
      app.kubernetes.io/component: desk
  policyTypes: [Ingress]
  ingress:
    - { from: {{ toJson . }}, ports: [{ port: http }] }
{{- end }}
{{- end }}
{{- end }}
