# The team server. `docker compose logs first-token` shows the admin's token. See docs/deploy.md.
name: kpuforge

x-kpuforge: &kpuforge
  build: .
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Any further KPUFORGE_* or AWS_* setting goes in this file.
  env_file:
    - path: .env
      required: false
  environment:
    KPUFORGE_DATABASE_URL: postgresql://kpuforge:${POSTGRES_PASSWORD:-kpuforge}@postgres:5432/kpuforge
    KPUFORGE_BROKER_URL: redis://redis:6379/0
    KPUFORGE_STORAGE_URL: ${KPUFORGE_STORAGE_URL:-/files}
  volumes:
    - files:/files
  # Longer than KPUFORGE_SHUTDOWN_SECONDS, so that a worker has time to hand its jobs back.
  stop_grace_period: 30s
  restart: unless-stopped

services:
  first-token:
    <<: *kpuforge
    command: [python, -m, service.first_token]
    restart: "no"
    depends_on:
      postgres: { condition: service_healthy }

  api:
    <<: *kpuforge
    command: [kpuforge, serve, --host, 0.0.0.0, --port, "8230", --workers, "0"]
    ports:
      - ${KPUFORGE_PUBLISH:-8230}:8230
    depends_on: &prepared
      first-token: { condition: service_completed_successfully }
      redis: { condition: service_healthy }
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8230/healthz')"]
      interval: 10s
      start_period: 30s

  worker:
    <<: *kpuforge
    command: [kpuforge, worker]
    depends_on: *prepared
    healthcheck:
      test: [CMD, python, -m, workers.health]
      interval: 30s
      start_period: 30s

  redis:
    image: redis:8-alpine
    # It holds only wake-up calls, so it needs no volume.
    command: [redis-server, --save, "", --maxmemory-policy, noeviction]
    restart: unless-stopped
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s

  postgres:
    image: postgres:17-alpine
    environment:
      POSTGRES_USER: kpuforge
      POSTGRES_DB: kpuforge
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-kpuforge}
    volumes:
      - database:/var/lib/postgresql/data
    restart: unless-stopped
    healthcheck:
      # Over TCP: while the image first sets up, a temporary server answers on the socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, kpuforge]
      interval: 5s
      start_period: 30s

volumes:
  files:
  database:
