# Three zones on one Docker host. `deploy/up` starts them and says how to connect.

x-container: &container
  image: ${TRISTREAM_IMAGE:-tristream}
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-node: &node
  <<: *container
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    init: { condition: service_completed_successfully }
  # Only Docker's own names resolve, so a stopped peer's name is never asked of an outside server.
  dns: [127.0.0.1]
  dns_search: ["."]

x-environment: &environment
  TRISTREAM_SECRETS_DIR: /secrets
  TRISTREAM_PEER_LISTEN: 0.0.0.0:4667
  TRISTREAM_JOIN: peer-a:4667,peer-b:4667,peer-c:4667
  # For commands run inside a container.
  TRISTREAM_ENDPOINT: https://localhost:4567
  TRISTREAM_CA_FILE: /secrets/ca.pem
  TRISTREAM_ACCESS_KEY_FILE: /secrets/admin.key

services:
  init:
    <<: *container
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      # Each is taken from the environment, if it is set there.
      args: [BUILD_IMAGE, BINARY, WITH_SQL]
    command: [init, /secrets, --if-missing]
    environment:
      TRISTREAM_HOSTS: zone-a,zone-b,zone-c,${TRISTREAM_HOSTS:-}
    healthcheck: { disable: true }
    network_mode: none
    volumes: ["secrets:/secrets"]

  zone-a:
    <<: *node
    environment: { <<: *environment, TRISTREAM_ZONE: a, TRISTREAM_PEER_ADVERTISE: "peer-a:4667" }
    ports: ["127.0.0.1:${TRISTREAM_PORT_A:-4567}:4567"]
    networks: { published: {}, zones: { aliases: [peer-a] } }
    volumes: ["data-a:/data", "secrets:/secrets:ro"]

  zone-b:
    <<: *node
    environment: { <<: *environment, TRISTREAM_ZONE: b, TRISTREAM_PEER_ADVERTISE: "peer-b:4667" }
    ports: ["127.0.0.1:${TRISTREAM_PORT_B:-4568}:4567"]
    networks: { published: {}, zones: { aliases: [peer-b] } }
    volumes: ["data-b:/data", "secrets:/secrets:ro"]

  zone-c:
    <<: *node
    environment: { <<: *environment, TRISTREAM_ZONE: c, TRISTREAM_PEER_ADVERTISE: "peer-c:4667" }
    ports: ["127.0.0.1:${TRISTREAM_PORT_C:-4569}:4567"]
    networks: { published: {}, zones: { aliases: [peer-c] } }
    volumes: ["data-c:/data", "secrets:/secrets:ro"]

  # `deploy/up` starts it if the image has tristream-sql.
  sql-worker:
    <<: *node
    profiles: [sql]
    command: [sql, worker]
    environment: { <<: *environment, TRISTREAM_ENDPOINT: "https://zone-a:4567,https://zone-b:4567,https://zone-c:4567" }
    healthcheck: { disable: true }
    networks: [zones]
    volumes: ["secrets:/secrets:ro"]

networks:
  # Replication, and clients in other containers.
  zones: { internal: true }
  # Docker publishes no port of an internal network.
  published: {}

volumes:
  secrets: {}
  data-a: {}
  data-b: {}
  data-c: {}
