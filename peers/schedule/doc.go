// Package schedule compares lastcall's cron times with Spring's, and its speed
// with gocron's and the JDK's. It has only tests.
package schedule
