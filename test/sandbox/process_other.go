//go:build !linux

package sandbox

import "syscall"

// childAttributes leave children in this program's process group, where Ctrl-C reaches them:
// only Linux can end them when this program dies.
func childAttributes() *syscall.SysProcAttr { return nil }
