{{/*
One service's Deployment. It takes a dictionary:
  root      the chart's context
  service   the argument of `labelsieve serve`
  own       that service's values
  settings  its plain variables
  secrets   its own variables from Secrets, each as a list for labelsieve.fromSecret
*/}}
{{- define "labelsieve.deployment" -}}
{{- $root := .root }}
{{- $values := $root.Values }}
{{- $name := include "labelsieve.name" $root }}
{{- $isLearner := eq .service "learner" }}
{{- $isDesk := eq .service "desk" }}
{{- $settings := dict "LABELSIEVE_TASK" "/tasks/task.toml" "LABELSIEVE_HOST" "0.0.0.0" "LABELSIEVE_PORT" 8000 }}
{{- $_ := set $settings "LABELSIEVE_KAFKA" $values.kafka.bootstrap }}
{{- $secrets := concat (.secrets | default list) (list
      (list "LABELSIEVE_KAFKA_USER" $values.kafka.loginSecret "username")
      (list "LABELSIEVE_KAFKA_PASSWORD" $values.kafka.loginSecret "password")) }}
{{- $mounted := dict }}
{{- with $values.kafka.caSecret }}
  {{- $_ := set $mounted "kafka-ca" (dict "name" . "keys" (list "ca.crt")) }}
  {{- $_ := set $settings "LABELSIEVE_KAFKA_CA" "/secrets/kafka-ca/ca.crt" }}
{{- end }}
{{- with $values.kafka.certificateSecret }}
  {{- $_ := set $mounted "kafka-client" (dict "name" . "keys" (list "tls.crt" "tls.key")) }}
  {{- $_ := set $settings "LABELSIEVE_KAFKA_CERT" "/secrets/kafka-client/tls.crt" }}
  {{- $_ := set $settings "LABELSIEVE_KAFKA_KEY" "/secrets/kafka-client/tls.key" }}
{{- end }}
{{- /* The bridge to Label Studio reads only Kafka. */}}
{{- if ne .service "label-studio" }}
  {{- $url := $values.redis.url }}
  {{- with $values.redis.caSecret }}
    {{- $_ := set $mounted "redis-ca" (dict "name" . "keys" (list "ca.crt")) }}
    {{- $url = print $url (ternary "&" "?" (contains "?" $url)) "ssl_ca_certs=/secrets/redis-ca/ca.crt" }}
  {{- end }}
  {{- $_ := set $settings "LABELSIEVE_REDIS" $url }}
  {{- $secrets = append $secrets (list "LABELSIEVE_REDIS_PASSWORD" $values.redis.passwordSecret "password") }}
{{- end }}
{{- /* Only these two decode the events topic. */}}
{{- if and (or $isLearner $isDesk) $values.registry.url }}
  {{- $_ := set $settings "LABELSIEVE_REGISTRY" $values.registry.url }}
  {{- $secrets = append $secrets (list "LABELSIEVE_REGISTRY_AUTH" $values.registry.authSecret "auth") }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-{{ .service }}
  labels: {{- include "labelsieve.labels" $root | nindent 4 }}
spec:
  {{- if $isLearner }}
  {{- if not .own.autoscaling.enabled }}
  replicas: {{ .own.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  {{- else }}
  replicas: 1
  # Two at once would share a volume, or could make the same paid call.
  strategy: { type: Recreate }
  {{- end }}
  # A new trainer is not ready until it has read a long ledger.
  progressDeadlineSeconds: 3600
  selector:
    matchLabels:
      {{- include "labelsieve.selector" $root | nindent 6 }}
      app.kubernetes.io/component: {{ .service }}
  template:
    metadata:
      labels:
        {{- include "labelsieve.labels" $root | nindent 8 }}
        app.kubernetes.io/component: {{ .service }}
      annotations:
        # The services read the task only at their start, so a changed task must replace the pods.
        checksum/task: {{ include (print $root.Template.BasePath "/task.yaml") $root | sha256sum | quote }}
        {{- with $values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      automountServiceAccountToken: false
      # A Service named labelsieve would otherwise set LABELSIEVE_PORT and its like.
      enableServiceLinks: false
      # Requests to a language model that are out are paid for, so they get time to end.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      {{- with $values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- with $values.nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $values.tolerations }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- if $isLearner }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "labelsieve.selector" $root | nindent 14 }}
              app.kubernetes.io/component: learner
      {{- end }}
      containers:
        - name: {{ .service }}
          image: "{{ $values.image.repository }}:{{ $values.image.tag | default $root.Chart.AppVersion }}"
          imagePullPolicy: {{ $values.image.pullPolicy }}
          command: [labelsieve, serve, {{ .service }}]
          env:
            {{- range $key, $value := mergeOverwrite $settings (.settings | default dict) $values.env .own.env }}
            - { name: {{ quote $key }}, value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }} }
            {{- end }}
            {{- range $secrets }}{{ with include "labelsieve.fromSecret" . }}{{ trim . | nindent 12 }}{{ end }}{{ end }}
          ports:
            - { name: http, containerPort: 8000 }
          # /live does not depend on Kafka, Redis or training, so no outage or long fit restarts a pod.
          startupProbe:
            httpGet: { path: /live, port: http }
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: { path: /live, port: http }
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml .own.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: task, mountPath: /tasks, readOnly: true }
            - { name: cache, mountPath: /cache }
            - { name: tmp, mountPath: /tmp }
            {{- if $isDesk }}
            - { name: desk, mountPath: /desk }
            {{- end }}
            {{- range $volume, $_ := $mounted }}
            - { name: {{ $volume }}, mountPath: /secrets/{{ $volume }}, readOnly: true }
            {{- end }}
            {{- with $values.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - { name: task, configMap: { name: {{ $name }}-task } }
        - { name: cache, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
        {{- if $isDesk }}
        - { name: desk, persistentVolumeClaim: { claimName: {{ $name }}-desk } }
        {{- end }}
        {{- range $volume, $secret := $mounted }}
        - name: {{ $volume }}
          secret:
            secretName: {{ quote $secret.name }}
            items:
              {{- range $secret.keys }}
              - { key: {{ . }}, path: {{ . }} }
              {{- end }}
        {{- end }}
        {{- with $values.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
{{- end }}
