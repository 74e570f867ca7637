# The name `web` gives every healthy task, so Traefik needs no Docker socket.
http:
  routers:
    web:
      rule: PathPrefix(`/`)
      service: web
  services:
    web:
      loadBalancer:
        serversTransport: fresh
        servers: [{url: "http://web:8000"}]
  serversTransports:
    # An idle connection would be cut when the program moves.
    fresh:
      maxIdleConnsPerHost: -1
