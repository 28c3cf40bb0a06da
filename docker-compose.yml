# PostgreSQL, the server and a gateway, reachable from this machine only. See docs/containers.md.
services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: agnap
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password of letters and digits}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: ["CMD", "pg_isready", "--host=127.0.0.1", "--username=agnap"]
      interval: 2s
      retries: 30
    restart: unless-stopped

  # Makes the gateway's key on the first run.
  keys:
    build: .
    command: ["sh", "-c", "test -e keys/tools.jwk || agnap key new keys/tools.jwk"]
    volumes:
      - keys:/srv/agnap/keys

  server:
    build: .
    command: ["agnap", "serve", "--config", "config/agnap.toml"]
    environment:
      AGNAP_DATABASE: postgres://agnap:${POSTGRES_PASSWORD}@postgres/agnap
    volumes:
      - ./examples/compose:/srv/agnap/config:ro
      - keys:/srv/agnap/keys:ro
      - data:/srv/agnap/data
    # The gateway shares this network, so its port is published here.
    ports:
      - 127.0.0.1:4400:4400
      - 127.0.0.1:4401:4401
    depends_on:
      postgres:
        condition: service_healthy
      keys:
        condition: service_completed_successfully
    stop_grace_period: 80s
    restart: unless-stopped

  gateway:
    build: .
    command: ["agnap", "gateway", "--config", "config/gateway.toml"]
    environment:
      GITHUB_TOKEN: ${GITHUB_TOKEN:?the credential for examples/compose/gateway.toml}
    volumes:
      - ./examples/compose:/srv/agnap/config:ro
      - keys:/srv/agnap/keys:ro
    # So that it reaches the server at the public URL, on loopback.
    network_mode: service:server
    depends_on:
      - server
    stop_grace_period: 80s
    restart: unless-stopped

volumes:
  postgres:
  keys:
  data:
