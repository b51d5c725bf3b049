orders:
  batchSize: 10
  timeout: 5s
  database: postgres://orders:${DB_PASSWORD}@${DB_HOST:localhost}/orders
  regions: eu, us
  max-uplaod: 10MB
---
spring.config.activate.on-profile: prod
orders:
  timeout: PT1M30S
