# The cluster form. docs/administration.md says how to start it.
name: gogh

x-server: &server
  build: .
  init: true # as PID 1, a process that is still starting would ignore `docker compose stop`
  restart: unless-stopped
  environment:
    DATABASE_URL: postgres://gogh:${POSTGRES_PASSWORD:?put a random password in .env}@postgres/gogh
    REDIS_URL: redis://redis:6379/0
    GOGH_SECRET_KEY: ${GOGH_SECRET_KEY:?put a random key in .env}
    GOGH_PUBLIC_URL: ${GOGH_PUBLIC_URL:-http://127.0.0.1:8000}
    GOGH_ALLOWED_HOSTS: ${GOGH_ALLOWED_HOSTS:-}
    GOGH_TIME_ZONE: ${GOGH_TIME_ZONE:-}
    GOGH_SHARING: ${GOGH_SHARING:-}
    GOGH_NODE_LOST_AFTER_S: ${GOGH_NODE_LOST_AFTER_S:-}
    GOGH_REPORT_INTERVAL_S: ${GOGH_REPORT_INTERVAL_S:-}
    GOGH_SLEEP_COMMAND: ${GOGH_SLEEP_COMMAND:-}
    GOGH_WAKE_COMMAND: ${GOGH_WAKE_COMMAND:-}
    GOGH_POWER_TIMEOUT_S: ${GOGH_POWER_TIMEOUT_S:-}
    GOGH_ENERGY_DETAIL_DAYS: ${GOGH_ENERGY_DETAIL_DAYS:-}
    GOGH_LOG_RETENTION_DAYS: ${GOGH_LOG_RETENTION_DAYS:-}
    GOGH_ENVIRONMENT_RETENTION_DAYS: ${GOGH_ENVIRONMENT_RETENTION_DAYS:-}
    GOGH_SNAPSHOT_RETENTION_DAYS: ${GOGH_SNAPSHOT_RETENTION_DAYS:-}
    GOGH_SNAPSHOT_MB: ${GOGH_SNAPSHOT_MB:-}
    GOGH_SNAPSHOT_QUOTA_MB: ${GOGH_SNAPSHOT_QUOTA_MB:-}
    GOGH_IDLE_SESSION_S: ${GOGH_IDLE_SESSION_S:-}
    GOGH_RELAY_ADDRESS: ${GOGH_RELAY_ADDRESS:-}
    GOGH_JOB_CREDENTIALS: ${GOGH_JOB_CREDENTIALS:-}
    GOGH_SMTP_URL: ${GOGH_SMTP_URL:-}
    GOGH_MAIL_FROM: ${GOGH_MAIL_FROM:-}
    GOGH_TRUSTED_PROXIES: ${GOGH_TRUSTED_PROXIES:-}
    GOGH_REQUESTS_PER_S: ${GOGH_REQUESTS_PER_S:-}
    GOGH_ANONYMOUS_REQUESTS_PER_S: ${GOGH_ANONYMOUS_REQUESTS_PER_S:-}
    GOGH_HSTS_S: ${GOGH_HSTS_S:-}
    GOGH_OIDC_ISSUER: ${GOGH_OIDC_ISSUER:-}
    GOGH_OIDC_CLIENT_ID: ${GOGH_OIDC_CLIENT_ID:-}
    GOGH_OIDC_CLIENT_SECRET: ${GOGH_OIDC_CLIENT_SECRET:-}
    GOGH_OIDC_NEW_USERS: ${GOGH_OIDC_NEW_USERS:-}
  depends_on:
    migrate:
      condition: service_completed_successfully
    redis:
      condition: service_healthy

services:
  postgres:
    image: postgres:15
    shm_size: 256mb # parallel queries can outgrow Docker's 64 MB
    restart: unless-stopped
    environment:
      POSTGRES_USER: gogh
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?put a random password in .env}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, gogh]
      interval: 2s
      retries: 30

  # It holds only reminders to look at the database, so it saves nothing.
  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --save, ""]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
      retries: 30

  migrate:
    <<: *server
    command: [migrate]
    restart: "no"
    depends_on:
      postgres:
        condition: service_healthy

  web:
    <<: *server
    command: [web, --bind, "0.0.0.0:8000"]
    ports:
      - ${GOGH_LISTEN:-127.0.0.1:8000}:8000
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request as web; web.build_opener(web.ProxyHandler({})).open("http://127.0.0.1:8000/readyz")
      interval: 15s
      timeout: 15s
      start_period: 30s

  scheduling:
    <<: *server
    command: [worker, --queue, scheduling]

  training:
    <<: *server
    command: [worker, --queue, training]

  beat:
    <<: *server
    command: [beat]

volumes:
  database:
