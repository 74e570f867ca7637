# Laid over stack.yml where there are fewer nodes than members. Losing a node then loses quorum.
version: "3.8"

services:
  db:
    hostname: "db-{{.Task.Slot}}"
    deploy:
      placement:
        max_replicas_per_node: 99
