package sandbox

import (
	"io"
	"net"
	"sync/atomic"
)

// What the far host does with a connection, by its first byte.
const (
	Upload   = 'u' // it reads all that it is sent
	Download = 'd' // it sends as fast as it can
	Echo     = 'e'
)

const farPort = "5001"

// ServeFar runs the far host's server until the listener is closed.
func (l *Link) ServeFar() (net.Listener, error) { return serveIn(l.Far) }

// ServeRemote does the same for the host behind the slow path.
func (l *Link) ServeRemote() (net.Listener, error) { return serveIn(l.Remote) }

func serveIn(namespace string) (net.Listener, error) {
	listener, err := Within(namespace, func() (net.Listener, error) { return net.Listen("tcp", ":"+farPort) })
	if err != nil {
		return nil, err
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				var kind [1]byte
				switch _, _ = conn.Read(kind[:]); kind[0] {
				case Echo:
					_, _ = io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{conn})
				case Upload:
					Stream(conn, Download, new(atomic.Int64))
				case Download:
					Stream(conn, Upload, new(atomic.Int64))
				}
			}()
		}
	}()
	return listener, nil
}

// DialFar connects from a pod's namespace, and from nowhere else, to an address of the far host or the remote one.
func DialFar(pod, address string, kind byte) (net.Conn, error) {
	conn, err := Within(pod, func() (net.Conn, error) { return net.Dial("tcp", net.JoinHostPort(address, farPort)) })
	if err == nil {
		_, err = conn.Write([]byte{kind})
	}
	return conn, err
}

// DialIdle opens connections to the far host that send nothing.
func DialIdle(pod string, count int) ([]net.Conn, error) {
	return Within(pod, func() (conns []net.Conn, err error) {
		for range count {
			conn, err := net.Dial("tcp", net.JoinHostPort(FarIPv4, farPort))
			if err != nil {
				return conns, err
			}
			conns = append(conns, conn)
		}
		return conns, nil
	})
}

// Stream writes or reads, and counts the bytes, until the connection ends.
func Stream(conn net.Conn, kind byte, count *atomic.Int64) {
	move := conn.Read
	if kind == Upload {
		move = conn.Write
		_ = conn.(*net.TCPConn).SetWriteBuffer(256 << 10) // so that what is counted has nearly been sent
	}
	buffer := make([]byte, 16<<10)
	for n, err := move(buffer); err == nil; n, err = move(buffer) {
		count.Add(int64(n))
	}
}
