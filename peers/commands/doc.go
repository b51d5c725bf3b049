// Package commands runs the operator commands against a real Spring Cloud Eureka
// server.
package commands
