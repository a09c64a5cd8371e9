package sandbox

import "syscall"

// childAttributes keep a terminal's Ctrl-C for this program, which then ends its children in order,
// and have the kernel end them if this program dies first.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
