# The demo: a numeric and a text task with simulated labellers. Run `docker compose up`, then open
# http://localhost:3000. docker-compose.task.yml runs a task of your own. See docs/guides/deploy.md.
name: labelsieve-demo

x-long-running: &long-running
  restart: unless-stopped
  logging: { driver: local } # It rotates its files, which the default driver does not.

x-checks: &checks
  interval: 5s
  timeout: 5s
  retries: 6
  start_period: 3m

x-our-image: &our-image
  image: labelsieve:local
  pull_policy: never # `topics` builds it.
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  env_file: deploy/compose.env
  volumes:
    - &tasks ./deploy/tasks:/tasks:ro
    - &downloads downloads:/cache

x-service: &service
  <<: [*our-image, *long-running]
  networks:
    default:
      aliases: [labelsieve-services] # Prometheus scrapes every address that this name has.
  depends_on: &after-topics
    topics: { condition: service_completed_successfully }
  healthcheck:
    <<: *checks
    test:
      - CMD
      - python
      - -Sc
      - |
        import os, socket  # An HTTP client would take several times as long to import.
        service = socket.create_connection(("127.0.0.1", os.environ["LABELSIEVE_PORT"]))
        service.sendall(b"GET /health HTTP/1.0\r\n\r\n")
        reply = service.makefile().read()
        print(reply)
        raise SystemExit(reply.split()[1] != "200")

x-service-with-store: &service-with-store
  <<: *service
  depends_on:
    <<: *after-topics
    redis: { condition: service_healthy }

x-digits: &digits
  LABELSIEVE_TASK: /tasks/digits.toml

x-banking77: &banking77
  LABELSIEVE_TASK: /tasks/banking77.toml

services:
  kafka:
    <<: *long-running
    image: apache/kafka:4.1.1
    ports: ["127.0.0.1:${KAFKA_PORT:-9092}:9092"]
    environment:
      CLUSTER_ID: bGFiZWxzaWV2ZS1rYWZrYQ
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INTERNAL://:19092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka:19092,HOST://127.0.0.1:${KAFKA_PORT:-9092}
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data # The default is under /tmp, outside the volume.
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 1
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      # After the default week, a stopped task would score and answer its topics all over again.
      KAFKA_OFFSETS_RETENTION_MINUTES: 5256000
      KAFKA_HEAP_OPTS: -Xms256m -Xmx768m
    volumes: ["kafka:/var/lib/kafka/data"]
    stop_grace_period: 1m
    healthcheck:
      <<: *checks
      # Kafka's own tools would start a JVM for every check.
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/19092"]

  # It has no password, so it has no published port.
  redis:
    <<: *long-running
    image: redis:7.4.7-alpine
    command: redis-server --dir /data --appendonly yes --appendfsync always --save "" --maxmemory-policy noeviction
    volumes: ["redis:/data"]
    healthcheck:
      <<: *checks
      # While it loads its file, Redis answers with an error and redis-cli still exits with 0.
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]

  topics:
    <<: *our-image
    build: { context: ., dockerfile: deploy/Dockerfile }
    command:
      - sh
      - -ec
      - |
        labelsieve serve topics --task /tasks/digits.toml
        labelsieve serve topics --task /tasks/banking77.toml
    depends_on:
      kafka: { condition: service_healthy }

  digits-learner:
    <<: *service-with-store
    command: labelsieve serve learner
    environment: *digits

  digits-producer:
    <<: *service
    command: labelsieve serve producer
    environment: *digits

  digits-labeller-sim:
    <<: *service
    command: labelsieve serve labeller-sim
    environment: *digits

  digits-expert-sim:
    <<: *service
    command: labelsieve serve expert-sim
    environment: *digits

  # Nothing waits for these four to be healthy, so the digits still run if the download fails.
  banking77-learner:
    <<: *service-with-store
    command: labelsieve serve learner
    environment: *banking77

  banking77-producer:
    <<: *service
    command: labelsieve serve producer
    environment: *banking77

  banking77-labeller-sim:
    <<: *service
    command: labelsieve serve labeller-sim
    environment: *banking77

  banking77-expert-sim:
    <<: *service
    command: labelsieve serve expert-sim
    environment: *banking77

  desk:
    <<: *service-with-store
    command: labelsieve serve desk
    environment:
      <<: *digits
      LABELSIEVE_DESK_DATA: /desk
    ports: ["127.0.0.1:${DESK_PORT:-8000}:8000"]
    volumes: [*tasks, *downloads, "desk:/desk"]

  prometheus:
    <<: *long-running
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=30d
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    healthcheck:
      <<: *checks
      test: [CMD, wget, -qO-, -Y, "off", "http://127.0.0.1:9090/-/ready"]

  # Anyone who can reach it may look. There is no account, and no way to sign in.
  grafana:
    <<: *long-running
    image: grafana/grafana:12.3.1
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/overview.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    volumes:
      - ./deploy/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    healthcheck:
      <<: *checks
      test: [CMD, curl, -fsS, --noproxy, "*", "http://127.0.0.1:3000/api/health"]

volumes:
  kafka:
  redis:
  prometheus:
  grafana:
  desk:
  downloads:
