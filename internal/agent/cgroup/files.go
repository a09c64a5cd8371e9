package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// IsGone reports whether an error only means that a cgroup, or one of its controllers, is not there.
func IsGone(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV)
}

// read returns one of a cgroup's short files. It makes three system calls where os.ReadFile
// makes ten, and reading is most of what the agent does.
func (t *Tree) read(c controller, g Group, file string) (string, error) {
	name := t.dir(c, g) + "/" + file
	if file == cpuStatFile || file == v1UsageFile || g == t.Pods || g == t.pool {
		return t.counters.read(name)
	}
	fd, err := openToRead(name)
	if err != nil {
		return "", err
	}
	defer unix.Close(fd)
	return readOpen(fd, name)
}

func openToRead(name string) (int, error) {
	fd, err := unix.Open(name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	return fd, nil
}

func readOpen(fd int, name string) (string, error) {
	var buffer [8192]byte
	n, err := unix.Pread(fd, buffer[:], 0)
	if err != nil {
		return "", &fs.PathError{Op: "read", Path: name, Err: err}
	}
	// The kernel may stop at the end of a line, a little short of what was asked for.
	if n < len(buffer)/2 {
		return strings.TrimSpace(string(buffer[:n])), nil
	}
	return readLong(fd, name)
}

// readLong is for a file that may outgrow the buffer, as io.stat does on a node with many volumes.
func readLong(fd int, name string) (string, error) {
	var text []byte
	for chunk := make([]byte, 64<<10); ; {
		n, err := unix.Pread(fd, chunk, int64(len(text)))
		if err != nil {
			return "", &fs.PathError{Op: "read", Path: name, Err: err}
		}
		if n == 0 {
			return strings.TrimSpace(string(text)), nil
		}
		text = append(text, chunk[:n]...)
	}
}

// write never creates the file: a cgroup that is gone stays gone.
func (t *Tree) write(c controller, g Group, file, text string) error {
	f, err := os.OpenFile(t.dir(c, g)+"/"+file, os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(text + "\n")
	return errors.Join(err, f.Close())
}

func (t *Tree) readInt(c controller, g Group, file string) (int64, error) {
	text, err := t.read(c, g, file)
	if err != nil {
		return 0, err
	}
	value, err := parseLimit(text)
	if err != nil {
		return 0, fmt.Errorf("%s/%s: %w", t.dir(c, g), file, err)
	}
	return value, nil
}

// parseLimit reads a number, or any of the kernel's spellings of "no limit".
func parseLimit(text string) (int64, error) {
	if text == "max" || text == "-1" {
		return Unlimited, nil
	}
	value, err := strconv.ParseInt(text, 10, 64)
	if value >= 1<<62 {
		return Unlimited, nil
	}
	return value, err
}

// readKeys reads a file of "key value" lines. The first key must be there; others that are not read as 0.
func (t *Tree) readKeys(c controller, g Group, file string, keys ...string) ([]int64, error) {
	text, err := t.read(c, g, file)
	if err != nil {
		return nil, err
	}
	text = "\n" + text
	values := make([]int64, len(keys))
	for i, key := range keys {
		_, rest, found := strings.Cut(text, "\n"+key+" ")
		if !found && i > 0 {
			continue
		}
		number, _, _ := strings.Cut(rest, "\n")
		if values[i], err = strconv.ParseInt(number, 10, 64); err != nil {
			return nil, fmt.Errorf("%s/%s has no number for %s", t.dir(c, g), file, key)
		}
	}
	return values, nil
}
