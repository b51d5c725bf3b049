//go:build !windows

package probe

import "syscall"

const errRefused = syscall.ECONNREFUSED
