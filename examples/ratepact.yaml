# yaml-language-server: $schema=../deploy/policy.schema.json
# The policy that `npm start` serves. Change it while that runs: it is reloaded, and usage is kept.
rules:
  - name: api
    match: /api/*
    by: header:x-api-key # A request without one is limited by its address.
    limit: 5/10s
    plans:
      pro: [100/10s, { quota: 10000/month }]
  - { name: login, match: POST /login, by: "body:email", limit: 3/min, count: failures }
  - { name: stricter-api, match: /api/*, limit: 10/min, shadow: true }
clients:
  - { key: k_pro, plan: pro }
