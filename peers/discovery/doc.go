// Package discovery tests packages eureka and balance with real Spring Cloud
// servers, callers and services, and measures a rolling restart on both stacks.
package discovery
