# Run `deploy/prepare https://your.host` once, then `docker compose -f deploy/compose.yaml up -d --build`.
name: hawser

x-worker: &worker
  image: hawser
  pull_policy: never
  restart: unless-stopped
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes:
    - &config ./private/config.yaml:/etc/hawser/config.yaml:ro
    - &certificate ./private/redis.crt:/etc/hawser/redis.crt:ro

services:
  redis:
    image: redis:7.4-alpine
    command: [redis-server, /etc/hawser/redis.conf]
    restart: unless-stopped
    volumes:
      - redis:/data
      - *certificate
      - ./private/redis.conf:/etc/hawser/redis.conf:ro
      - ./private/redis.key:/etc/hawser/redis.key:ro
      - ./private/users.acl:/etc/hawser/users.acl:ro

  caddy:
    image: caddy:2-alpine
    restart: unless-stopped
    env_file: private/caddy.env
    ports: ["80:80", "443:443"]
    volumes: [./Caddyfile:/etc/caddy/Caddyfile:ro, caddy:/data]

  gateway-1: &gateway
    <<: *worker
    command: [worker, gateway]
    env_file: private/gateway.env
    volumes: [*config, *certificate, gateway:/var/lib/hawser]
  gateway-2: *gateway

  hub-1: &hub
    <<: *worker
    command: [worker, shell_hub]
    env_file: private/shell_hub.env
    networks: {default: {aliases: [hub]}}
    volumes: [*config, *certificate, machine:/var/lib/hawser]
  hub-2: *hub

  board-1: &board
    <<: *worker
    command: [worker, task_board]
    env_file: private/task_board.env
  board-2: *board

  # It shares a home with the hubs, which know it by a secret there.
  machine:
    <<: *worker
    command: [worker, machine]
    env_file: private/machine.env
    environment: {HAWSER_SHELL_HUB__HOST: hub}
    volumes: [*config, machine:/var/lib/hawser, files:/srv/files]

  proxy:
    <<: *worker
    command: [worker, mcp_proxy]
    env_file: private/mcp_proxy.env

  audit:
    <<: *worker
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: [worker, audit]
    env_file: private/audit.env
    volumes: [*config, *certificate, audit:/var/lib/hawser]

  # The owner's commands: docker compose -f deploy/compose.yaml run --rm owner key list
  owner:
    <<: *worker
    profiles: [owner]
    restart: "no"
    env_file: private/console.env

volumes: {redis: {}, caddy: {}, gateway: {}, machine: {}, files: {}, audit: {}}
