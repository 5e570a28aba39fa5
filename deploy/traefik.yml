# An API behind Traefik, limited by `ratepact serve ratepact.yaml --decide`. For Traefik's file provider.
http:
  routers:
    api:
      rule: PathPrefix(`/`)
      middlewares: [forget-original, ratepact]
      service: api
  middlewares:
    # A proxy further out may have set these before it rewrote the request, and two descriptions that differ get 400.
    forget-original:
      headers:
        customRequestHeaders:
          X-Original-Method: ""
          X-Original-URI: ""
    ratepact:
      forwardAuth:
        address: http://127.0.0.1:8080
  services:
    api:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:3000
