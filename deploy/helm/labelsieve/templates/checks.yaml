{{- /* Values that would render, but could not work. No message quotes a value that may be a secret. */}}
{{- $task := include "labelsieve.task" . | fromJson }}
{{- $values := .Values }}
{{- $size := len $values.task }}
{{- range $name, $content := $values.files }}
  {{- $size = add $size (len $content) }}
  {{- if not (regexMatch "^[-._a-zA-Z0-9]+$" $name) }}
    {{- fail (printf "files: %q must be a plain file name, with no folder" $name) }}
  {{- end }}
{{- end }}
{{- /* Helm stores each file twice in one Secret, which holds at most 1 MiB. */}}
{{- if gt (int $size) 350000 }}
  {{- fail "files: together they take over 350 kB; mount them with volumes and volumeMounts" }}
{{- end }}
{{- range $key := list "examples" "held_out" }}
  {{- $file := get $task $key }}
  {{- if and (ext $file) (not (isAbs $file)) (not (hasKey $values.files $file)) }}
    {{- fail (printf "files: the task's %s is %q; give it with --set-file, or mount it and use an absolute path" $key $file) }}
  {{- end }}
{{- end }}
{{- if regexMatch "://[^/]*:[^/]*@" $values.redis.url }}
  {{- fail "redis.url: take the password out, and name a Secret with it in redis.passwordSecret" }}
{{- end }}
{{- if and $values.redis.caSecret (not (hasPrefix "rediss" $values.redis.url)) }}
  {{- fail "redis.url: with redis.caSecret it must start with rediss, or no TLS is used" }}
{{- end }}
{{- with $values.learner.autoscaling }}
  {{- if and .enabled (or $values.kafka.loginSecret $values.kafka.certificateSecret) (not .triggerAuthentication) }}
    {{- fail "learner.autoscaling.triggerAuthentication: KEDA needs its own login to read Kafka's lag" }}
  {{- end }}
{{- end }}
{{- with $values.networkPolicy }}
  {{- if and .enabled $values.desk.enabled $values.desk.ingress.enabled (not .deskFrom) }}
    {{- fail "networkPolicy.deskFrom: list your ingress controller, or nobody can reach the desk" }}
  {{- end }}
{{- end }}
{{- range $own := list $values $values.learner $values.desk $values.llmLabeller $values.labelStudio }}
  {{- range list "LABELSIEVE_PORT" "LABELSIEVE_HOST" }}
    {{- if hasKey $own.env . }}{{ fail (printf "env: the probes depend on %s, so it cannot be changed" .) }}{{ end }}
  {{- end }}
{{- end }}
{{- if not (regexMatch "^[-a-z0-9.]*$" $values.desk.oidc.clientSecret) }}
  {{- fail "desk.oidc.clientSecret: give the name of a Secret, and not the secret itself" }}
{{- end }}
