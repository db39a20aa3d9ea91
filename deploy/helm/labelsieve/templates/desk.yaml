{{- if .Values.desk.enabled }}
{{- $name := include "labelsieve.name" . }}
{{- $desk := .Values.desk }}
{{- $settings := dict "LABELSIEVE_DESK_DATA" "/desk" }}
{{- $secrets := list }}
{{- with $desk.oidc.issuer }}
  {{- $_ := set $settings "LABELSIEVE_OIDC_ISSUER" . }}
  {{- $_ := set $settings "LABELSIEVE_OIDC_CLIENT_ID" (required "desk.oidc.clientId: name the client" $desk.oidc.clientId) }}
  {{- $_ := set $settings "LABELSIEVE_OIDC_ROLES" (required "desk.oidc.roles: say who gets which role" $desk.oidc.roles) }}
  {{- $url := $desk.url | default (and $desk.ingress.enabled $desk.ingress.host (printf "https://%s" $desk.ingress.host)) | default "" }}
  {{- $_ := set $settings "LABELSIEVE_DESK_URL" (required "desk.url: say where people reach the desk, or enable desk.ingress" $url) }}
  {{- $_ := set $settings "LABELSIEVE_OIDC_ROLES_CLAIM" $desk.oidc.rolesClaim }}
  {{- $_ := set $settings "LABELSIEVE_OIDC_SCOPES" $desk.oidc.scopes }}
  {{- $_ := set $settings "LABELSIEVE_OIDC_SESSION" $desk.oidc.session }}
  {{- $secrets = list (list "LABELSIEVE_OIDC_CLIENT_SECRET" $desk.oidc.clientSecret "client-secret") }}
{{- end }}
{{- if not $desk.passwords }}
  {{- $_ := required "desk.oidc.issuer: with desk.passwords off, nobody could sign in without it" $desk.oidc.issuer }}
  {{- $_ := set $settings "LABELSIEVE_DESK_PASSWORDS" "off" }}
{{- end }}
{{- include "labelsieve.deployment" (dict "root" . "service" "desk" "own" $desk "settings" $settings "secrets" $secrets) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}-desk
  labels: {{- include "labelsieve.labels" . | nindent 4 }}
  annotations: { helm.sh/resource-policy: keep }
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: {{ quote $desk.storage.size }} }
  {{- with $desk.storage.className }}
  storageClassName: {{ quote . }}
  {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-desk
  labels: {{- include "labelsieve.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "labelsieve.selector" . | nindent 4 }}
    app.kubernetes.io/component: desk
  ports:
    - { name: http, port: 8000, targetPort: http }
{{- with $desk.ingress }}
{{- if .enabled }}
{{- $host := required "desk.ingress.host: name the host at which people reach the desk" .host }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ $name }}-desk
  labels: {{- include "labelsieve.labels" $ | nindent 4 }}
  annotations: {{ toJson .annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  # People sign in here, so TLS is always on. With no Secret, the controller's own certificate serves.
  tls:
    - hosts: [{{ quote $host }}]
      {{- with .tlsSecret }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: { name: {{ $name }}-desk, port: { name: http } }
{{- end }}
{{- end }}
{{- end }}
