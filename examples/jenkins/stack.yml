# Jenkins on NFS: one copy runs, and a standby on another node takes over when it stops.
#
# Set NFS_SERVER and NFS_PATH to an export that user 1000 can write to, and IMAGE to your own
# build of images/jenkins. Port 8080 of any node that has a task leads to the running copy.
version: "3.8"

services:
  jenkins:
    image: ${IMAGE:-slotinit/jenkins}
    hostname: "jenkins-{{.Task.Slot}}"
    environment:
      SLOTINIT_TASK: "{{.Task.Name}}"
      SLOTINIT_FORWARD: "8000:8080"
      SLOTINIT_READY: http://:8080/login
    volumes: ["home:/var/jenkins_home"]
    ports: [{published: 8080, target: 8000, mode: host}]
    # Longer than SLOTINIT_STOP_TIMEOUT, which is 100s.
    stop_grace_period: 2m
    deploy:
      replicas: 2
      endpoint_mode: dnsrr
      placement: {max_replicas_per_node: 1}
      update_config: {parallelism: 1, delay: 5s, failure_action: pause}
      restart_policy: {condition: any, delay: 2s}

volumes:
  home:
    driver_opts:
      type: nfs
      o: addr=${NFS_SERVER:?name the NFS server},vers=4.2,hard,lookupcache=positive
      device: :${NFS_PATH:?name the export}
