// Package pool compares lastcall's worker pool with the JDK's
// ThreadPoolExecutor, for behaviour, and with it and other Go pools, for speed.
package pool
