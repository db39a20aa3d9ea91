{{- $name := include "labelsieve.name" . }}
{{- with .Values.monitoring }}
{{- $labels := merge (include "labelsieve.labels" $ | fromYaml) .labels | toJson }}
{{- if .serviceMonitor }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-metrics
  labels:
    {{- include "labelsieve.labels" $ | nindent 4 }}
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  # A pod that is not ready is the one whose metrics matter most.
  publishNotReadyAddresses: true
  selector: {{- include "labelsieve.selector" $ | nindent 4 }}
  ports:
    - { name: http, port: 8000, targetPort: http }
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  labels: {{ $labels }}
spec:
  selector:
    matchLabels:
      {{- include "labelsieve.selector" $ | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints:
    # The alerts need our own label `service`, which the operator would otherwise rename.
    - { port: http, interval: 15s, honorLabels: true }
{{- end }}
{{- if .alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  labels: {{ $labels }}
spec: {{- $.Files.Get "files/alerts.yml" | nindent 2 }}
{{- end }}
{{- if .dashboards }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboards
  labels:
    {{- include "labelsieve.labels" $ | nindent 4 }}
    grafana_dashboard: "1"
data:
  {{- range $path, $content := $.Files.Glob "files/dashboards/*.json" }}
  labelsieve-{{ base $path }}: {{ toString $content | fromJson | toJson | quote }}
  {{- end }}
{{- end }}
{{- end }}
