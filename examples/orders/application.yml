# Read when the service is started from this directory.
spring:
  application:
    name: orders
  lifecycle:
    timeout-per-shutdown-phase: 15s
  task:
    execution:
      pool:
        core-size: 32
        queue-capacity: 1000

server:
  port: ${PORT:8080}
  shutdown: graceful

management:
  endpoint:
    health:
      show-details: always

orders:
  store: data/orders.db
  report-every: 10s
