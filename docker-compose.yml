# Put the four secrets in .env, then `docker compose up --detach`. See docs/deployment.md.
name: paretorec

x-paretorec: &paretorec
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  cap_drop: [ALL]

x-settings: &settings
  PARETOREC_DATABASE_URL: postgresql://paretorec:${POSTGRES_PASSWORD:?set it in .env, in letters and digits}@postgres:5432/paretorec
  PARETOREC_REDIS_URL: redis://:${REDIS_PASSWORD:?set it in .env, in letters and digits}@redis:6379/0
  PARETOREC_API_KEY: ${PARETOREC_API_KEY:?set it in .env}
  PARETOREC_ADMIN_KEY: ${PARETOREC_ADMIN_KEY:?set it in .env}
  PARETOREC_SCHEDULE: ${PARETOREC_SCHEDULE:-}
  PARETOREC_DASK_ADDRESS: ${PARETOREC_DASK_ADDRESS:-}

x-stores: &stores
  postgres: {condition: service_healthy}
  redis: {condition: service_started}

services:
  api:
    <<: *paretorec
    command: [paretorec, serve, --host, 0.0.0.0, --port, "8000", --workers, "${API_WORKERS:-2}"]
    environment: *settings
    ports: ["${API_ADDRESS:-127.0.0.1:8000}:8000"]
    depends_on: *stores

  worker:
    <<: *paretorec
    command: [paretorec, worker]
    environment: *settings
    healthcheck: {disable: true}
    depends_on: *stores

  postgres:
    image: postgres:17
    restart: unless-stopped
    shm_size: 256mb
    environment:
      POSTGRES_USER: paretorec
      POSTGRES_DB: paretorec
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env, in letters and digits}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, which the server that first sets up the database does not listen on.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, paretorec]
      interval: 3s
      retries: 20

  redis:
    image: redis:7
    restart: unless-stopped
    # Only a cache: bounded, and never written to disk.
    command:
      [redis-server, --port, "6379", --save, "", --maxmemory, "${REDIS_MEMORY:-512mb}", --maxmemory-policy, allkeys-lru,
       --requirepass, "${REDIS_PASSWORD:?set it in .env, in letters and digits}"]

  # With `--profile dask`, and PARETOREC_DASK_ADDRESS=tcp://dask-scheduler:8786 in .env.
  dask-scheduler:
    <<: *paretorec
    profiles: [dask]
    command: [dask, scheduler, --host, 0.0.0.0, --port, "8786", --no-dashboard]
    healthcheck: {disable: true}

  dask-worker:
    <<: *paretorec
    profiles: [dask]
    command: [dask, worker, "tcp://dask-scheduler:8786", --no-dashboard]
    healthcheck: {disable: true}
    deploy: {replicas: 2}
    depends_on: [dask-scheduler]

volumes:
  postgres:
