# docs/guides/kubernetes.md explains these. No value holds a secret: each names a Secret that you have made.

image:
  repository: "" # Build deploy/Dockerfile, and push it to a registry that the cluster can reach.
  tag: "" # The chart's appVersion by default.
  pullPolicy: IfNotPresent
  pullSecrets: []

task: "" # The text of the task file: --set-file task=task.toml
files: {} # Small files that the task names, by their names. They are put beside it.

kafka:
  bootstrap: ""
  loginSecret: "" # With the keys username and password.
  caSecret: "" # With the key ca.crt.
  certificateSecret: "" # With the keys tls.crt and tls.key.
redis:
  url: ""
  passwordSecret: "" # With the key password.
  caSecret: "" # With the key ca.crt, for a rediss:// URL.
registry:
  url: ""
  authSecret: "" # With the key auth, which holds user:password.

env: {} # More settings for every pod, such as LABELSIEVE_KAFKA_MECHANISM or OTEL_EXPORTER_OTLP_ENDPOINT.
volumes: [] # More volumes for every pod, such as one with a large file of examples.
volumeMounts: []
podAnnotations: {}
nodeSelector: {}
tolerations: []

learner:
  replicas: 2
  env: {}
  resources:
    requests: { cpu: "1", memory: 1Gi }
  autoscaling: # Needs KEDA. `replicas` is then the fewest.
    enabled: false
    maxReplicas: 4
    lagThreshold: 50000 # Unread records for each replica.
    triggerAuthentication: "" # The name of your TriggerAuthentication, if Kafka needs a login.

desk:
  enabled: true
  env: {}
  resources:
    requests: { cpu: 100m, memory: 512Mi }
  storage: # For the accounts. The claim is kept when the release is uninstalled.
    size: 1Gi
    className: ""
  url: "" # Where people reach the desk, which single sign-on needs. By default, the Ingress's host.
  passwords: true # With false, people can only use single sign-on. Tokens still work.
  oidc:
    issuer: ""
    clientId: ""
    clientSecret: "" # The name of a Secret with the key client-secret.
    roles: "" # Such as support=labeller,support-leads=expert.
    rolesClaim: "" # By default, groups.
    scopes: "" # By default, profile email.
    session: "" # By default, 8h.
  ingress:
    enabled: false
    className: ""
    host: ""
    tlsSecret: ""
    annotations: {}

llmLabeller: # It runs if the task has [labellers].
  keysSecret: "" # With a key for each key_env of the task.
  env: {}
  resources:
    requests: { cpu: 100m, memory: 384Mi }

labelStudio: # It runs if the task has [label_studio].
  tokenSecret: "" # With the key token.
  env: {}
  resources:
    requests: { cpu: 100m, memory: 384Mi }

networkPolicy:
  enabled: false
  deskFrom: [] # The peers that may reach the desk, such as your ingress controller.
  metricsFrom: [] # The peers that may scrape every pod.
  egress: [] # If you list any rules, the pods can reach nothing else. Include DNS.

monitoring:
  serviceMonitor: false # Needs the Prometheus Operator, as do the alerts.
  alerts: false # The alerts and the dashboards cover every task, so turn them on in one release only.
  dashboards: false # A ConfigMap with the label grafana_dashboard, for Grafana's sidecar.
  labels: {} # For the ServiceMonitor and the PrometheusRule, if your Prometheus selects them by label.
