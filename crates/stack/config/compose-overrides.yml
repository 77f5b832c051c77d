# What `mwa up` changes in the compose file. Both are written to run/docker in the data folder.
services:
  nats:
    user: ${MWA_USER}
    # Back after a crash, but not after a reboot, when no `mwa up` holds the folder.
    restart: on-failure
    volumes:
      - ../../nats:/data
  neo4j:
    user: ${MWA_USER}
    restart: on-failure
    volumes:
      - ../../neo4j/data:/data
