{{- $name := include "labelsieve.name" . }}
{{- $task := include "labelsieve.task" . | fromJson }}
{{- include "labelsieve.deployment" (dict "root" . "service" "learner" "own" .Values.learner) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}-learner
  labels: {{- include "labelsieve.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  # While Kafka is away no learner is ready, which must not keep a node from being drained.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "labelsieve.selector" . | nindent 6 }}
      app.kubernetes.io/component: learner
{{- with .Values.learner.autoscaling }}
{{- if .enabled }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ $name }}-learner
  labels: {{- include "labelsieve.labels" $ | nindent 4 }}
spec:
  scaleTargetRef: { name: {{ $name }}-learner }
  minReplicaCount: {{ $.Values.learner.replicas }}
  maxReplicaCount: {{ max .maxReplicas $.Values.learner.replicas }}
  triggers:
    - type: kafka
      metadata:
        bootstrapServers: {{ quote $.Values.kafka.bootstrap }}
        consumerGroup: "{{ $task.name }}.scorer"
        topic: {{ dig "input" "topic" (print $task.name ".events") $task | quote }}
        offsetResetPolicy: {{ dig "input" "start" "earliest" $task | quote }}
        lagThreshold: {{ int .lagThreshold | quote }}
      {{- with .triggerAuthentication }}
      authenticationRef: { name: {{ quote . }} }
      {{- end }}
{{- end }}
{{- end }}
