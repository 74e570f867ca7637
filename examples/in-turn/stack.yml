# Replicas of any program, which start one at a time. The first is told that it is first.
#
# Before the first deploy, make a secret:
#   openssl rand -hex 32 | docker secret create slotinit -
# Set IMAGE to your own build of images/python.
version: "3.8"

services:
  app:
    image: ${IMAGE:-slotinit/python}
    command: [sh, -c, 'echo "first: $$FIRST"; exec python3 -m http.server --directory /usr/share/doc 8080']
    hostname: "app-{{.Task.Slot}}"
    environment:
      SLOTINIT_TASK: "{{.Task.Name}}"
      SLOTINIT_DRIVER: /recipe.toml
    configs: [{source: recipe, target: /recipe.toml}]
    secrets: [{source: slotinit, mode: 0400}]
    volumes: ["app:/data"]
    networks: [app]
    stop_grace_period: 2m
    deploy:
      replicas: 3
      endpoint_mode: dnsrr

networks:
  app:
    driver: overlay
    attachable: true

volumes:
  app:

configs:
  recipe:
    file: ./recipe.toml

secrets:
  # Whoever has this secret can pass for a member, so give each stack its own.
  slotinit:
    external: true
    name: ${CLUSTER_SECRET:-slotinit}
