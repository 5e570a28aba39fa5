# An API behind Traefik, limited by `ratepact serve ratepact.yaml --decide`. For Traefik's file provider.
http:
  routers:
    api:
      rule: PathPrefix(`/`)
      middlewares: [ratepact]
      service: api
  middlewares:
    ratepact:
      forwardAuth:
        address: http://127.0.0.1:8080
  services:
    api:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:3000
