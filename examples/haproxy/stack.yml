# Three replicas of Gitea behind HAProxy. One runs, and the other two forward to it, so the proxy
# needs no sticky sessions and no knowledge of which is which.
#
# Set SHARED to a folder that every node mounts from NFS, GlusterFS or CephFS, and that user 1000
# can write to. Set IMAGE to your own build of images/gitea. Then open port 8080 of any node.
version: "3.8"

services:
  web:
    image: ${IMAGE:-slotinit/gitea}
    hostname: "web-{{.Task.Slot}}"
    environment:
      SLOTINIT_TASK: "{{.Task.Name}}"
      # A share that is not mounted leaves an empty local folder, which is then refused.
      SLOTINIT_STORAGE: shared
      SLOTINIT_FORWARD: "8000:3000"
      SLOTINIT_READY: http://:3000/api/healthz
    volumes: ["${SHARED:?name the shared folder}:/var/lib/gitea"]
    # Longer than SLOTINIT_STOP_TIMEOUT, which is 100s.
    stop_grace_period: 2m
    deploy:
      replicas: 3
      endpoint_mode: dnsrr
      update_config: {parallelism: 1, delay: 5s, failure_action: pause}
      restart_policy: {condition: any, delay: 2s}

  proxy:
    image: haproxy:3.0
    configs: [{source: proxy, target: /usr/local/etc/haproxy/haproxy.cfg}]
    ports: [{published: 8080, target: 8080, mode: host}]
    deploy:
      mode: global
      endpoint_mode: dnsrr

configs:
  proxy:
    file: ./haproxy.cfg
