//go:build linux

package main

import (
	"log"
	"math/rand/v2"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// From linux/aio_abi.h, for a little-endian machine. A zero opcode is a read.
type (
	aioRequest struct {
		_                      [5]uint32
		fd                     uint32
		buffer, length, offset uint64
		_                      [3]uint64
	}
	aioEvent struct {
		_      [2]uint64
		result int64
		_      int64
	}
)

// async reads three pages past the cache for each request, one after another, as a walk down an index does.
// It waits in io_getevents, which the kernel does not count as I/O pressure.
func (l *load) async() float64 {
	data, bytes := open(l.file, os.O_RDONLY|unix.O_DIRECT), buffer(page)
	l.enter()
	var context uintptr
	if _, _, errno := unix.Syscall(unix.SYS_IO_SETUP, 1, uintptr(unsafe.Pointer(&context)), 0); errno != 0 {
		log.Fatal(errno)
	}
	request := &aioRequest{fd: uint32(data.Fd()), buffer: uint64(uintptr(unsafe.Pointer(&bytes[0]))), length: page}
	return l.serve(func() {
		for range 3 {
			request.offset = rand.Uint64N(uint64(l.size/page)) * page
			if _, _, errno := unix.Syscall(unix.SYS_IO_SUBMIT, context, 1, uintptr(unsafe.Pointer(&request))); errno != 0 {
				log.Fatal(errno)
			}
			var event aioEvent
			errno := unix.EINTR
			for errno == unix.EINTR {
				_, _, errno = unix.Syscall6(unix.SYS_IO_GETEVENTS, context, 1, 1, uintptr(unsafe.Pointer(&event)), 0, 0)
			}
			if event.result != page {
				log.Fatalf("a read of %s returned %d: %v", data.Name(), event.result, errno)
			}
		}
	})
}
