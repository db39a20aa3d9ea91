# A task of your own, with no simulators. See docs/guides/deploy.md.
#   TASK_FOLDER=/path/to/folder docker compose -f docker-compose.task.yml up
# As another project it has its own volumes, so nothing of the demo's reaches its topics or its budgets.
name: labelsieve

# Some releases of Compose cannot extend a service that has `depends_on`, so ours are written out.
x-our-image: &our-image
  image: labelsieve:task
  pull_policy: never # `topics` builds it.
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment: &task
    LABELSIEVE_TASK: /tasks/${TASK_FILE:-task.toml}
  env_file:
    - &defaults deploy/compose.env
    - &settings { path: "${TASK_FOLDER:-.}/labelsieve.env", required: false }
  volumes:
    - &tasks
      type: bind
      source: ${TASK_FOLDER:?set it to the folder that holds your task file}
      target: /tasks
      read_only: true
      bind: { create_host_path: false }
    - &downloads downloads:/cache

x-service: &service
  <<: *our-image
  restart: unless-stopped
  logging: { driver: local }
  networks:
    default:
      aliases: [labelsieve-services]
  depends_on:
    topics: { condition: service_completed_successfully }
    redis: { condition: service_healthy }
  healthcheck:
    interval: 5s
    timeout: 5s
    retries: 6
    start_period: 3m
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

services:
  kafka:
    extends: { file: docker-compose.yml, service: kafka }

  redis:
    extends: { file: docker-compose.yml, service: redis }

  topics:
    <<: *our-image
    build:
      context: .
      dockerfile: deploy/Dockerfile
      args: { EXTRAS: "${EXTRAS:-services}" }
    command: labelsieve serve topics --refuse-keys # Every service mounts the task's folder.
    depends_on:
      kafka: { condition: service_healthy }

  learner:
    <<: *service
    command: labelsieve serve learner

  desk:
    <<: *service
    command: labelsieve serve desk
    environment:
      <<: *task
      LABELSIEVE_DESK_DATA: /desk
    env_file: # Only this service is given the secret for single sign-on.
      - *defaults
      - *settings
      - { path: "${KEYS_FOLDER:-.}/desk.env", required: false }
    ports: ["127.0.0.1:${DESK_PORT:-8000}:8000"]
    volumes: [*tasks, *downloads, "desk:/desk"]

  # For a task with [labellers]: add `--profile llm`. Only this service is given the keys.
  llm-labeller:
    <<: *service
    command: labelsieve serve llm-labeller
    profiles: [llm]
    stop_grace_period: 30s # Requests that are out are paid for.
    extra_hosts: ["host.docker.internal:host-gateway"] # For a model on the same machine.
    env_file:
      - *defaults
      - *settings
      - { path: "${KEYS_FOLDER:-.}/llm.env", required: false }

  # For a task with [label_studio]: add `--profile label-studio`. Only this service is given the token.
  label-studio:
    <<: *service
    command: labelsieve serve label-studio
    profiles: [label-studio]
    extra_hosts: ["host.docker.internal:host-gateway"] # For a server on the same machine.
    env_file:
      - *defaults
      - *settings
      - { path: "${KEYS_FOLDER:-.}/label-studio.env", required: false }

  prometheus:
    extends: { file: docker-compose.yml, service: prometheus }

  grafana:
    extends: { file: docker-compose.yml, service: grafana }

volumes:
  kafka:
  redis:
  prometheus:
  grafana:
  desk:
  downloads:
