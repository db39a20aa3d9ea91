{{- $task := include "labelsieve.task" . | fromJson }}
{{- with $task.labellers }}
  {{- $secrets := list }}
  {{- range $name, $labeller := . }}
    {{- with $labeller.key_env }}
      {{- $why := printf "llmLabeller.keysSecret: name a Secret with the key %s, which labellers.%s needs" . $name }}
      {{- $secrets = append $secrets (list . (required $why $.Values.llmLabeller.keysSecret) .) }}
    {{- end }}
  {{- end }}
  {{- include "labelsieve.deployment" (dict "root" $ "service" "llm-labeller" "own" $.Values.llmLabeller "secrets" (uniq $secrets)) }}
{{- end }}
{{- if $task.label_studio }}
  {{- $secret := required "labelStudio.tokenSecret: name a Secret with the key token" .Values.labelStudio.tokenSecret }}
  {{- $secrets := list (list "LABELSIEVE_LABEL_STUDIO_TOKEN" $secret "token") }}
  {{- include "labelsieve.deployment" (dict "root" . "service" "label-studio" "own" .Values.labelStudio "secrets" $secrets) }}
{{- end }}
