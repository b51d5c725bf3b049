# A service with a database, a broker and a registry.
server:
  port: ${PORT:8080}
  shutdown: graceful
  servlet:
    context-path: /orders
  tomcat:
    threads:
      max: 200
    accept-count: 100
spring:
  application:
    name: orders
  lifecycle:
    timeout-per-shutdown-phase: 20s
  datasource:
    url: jdbc:postgresql://${DB_HOST:localhost}:5432/orders
    username: orders
    password: ${DB_PASSWORD:}
    hikari:
      maximum-pool-size: 20
      connection-timeout: 3000
  jpa:
    open-in-view: false
    hibernate:
      ddl-auto: validate
  kafka:
    bootstrap-servers: localhost:9092
    consumer:
      group-id: orders
      auto-offset-reset: earliest
management:
  endpoints:
    web:
      exposure:
        include: health,info,prometheus
  endpoint:
    health:
      show-details: always
eureka:
  client:
    registry-fetch-interval-seconds: 5
    service-url:
      defaultZone: http://localhost:8761/eureka/
  instance:
    prefer-ip-address: true
    lease-renewal-interval-in-seconds: 10
logging:
  level:
    root: info
    org.hibernate.SQL: debug
  pattern:
    console: "%d{HH:mm:ss} %-5level %logger{36} - %msg%n"
app:
  name: ${APP_HOST:localhost}:${APP_PORT:8080}
  count: 50
  ratio: 0.85
  enabled: true
  timeout: 30s
  tags: orders,checkout
  main-server:
    host-name: localhost
    port: 9000
  metadata-map:
    zone: eu-1
    team: checkout
    version: 2.4.1
