//go:build cgo

package inside

import (
	"bufio"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/internal/stream"
	"github.com/rangeprof/rangeprof/profile"
)

// Variable holds the Settings, as JSON, in the program's environment. The shim reads it.
const Variable = "RANGEPROF_ATTACH"

// Settings are what rangeprof asks of each process.
type Settings struct {
	Socket   string
	Missed   string // the file in which a process that cannot reach the socket says so
	Kinds    []profile.Kind
	Every    int
	HostOnly bool
}

// A Greeting is the line of JSON that opens a watcher's connection. A stream
// follows it.
type Greeting struct {
	First   bool   // of its process
	Library string // libllama if the process has it, and else ggml
	Base    string // the library that computes the graphs
	Model   string // the GGUF file of the weights, if that can be told
	Devices []profile.Device
	// Refusal says why graphs cannot be watched. No stream follows then.
	Refusal string
}

// bufferBytes is what one write carries. A [stream.Sender] holds back only the
// blocks of a single token, and a server generates several tokens at once.
const bufferBytes = 64 << 10

// A connection goes to rangeprof, and is a [hook.Sink].
type connection struct {
	mu     sync.Mutex
	socket socket
	buffer *bufio.Writer
	sender *stream.Sender
	gaps   []profile.Gap // besides the recorder's
}

// A socket is written without SIGPIPE, which would kill the program.
type socket int

func (s socket) Write(data []byte) (written int, err error) {
	for written < len(data) {
		n, err := unix.SendmsgN(int(s), data[written:], nil, nil, unix.MSG_NOSIGNAL)
		if err != nil && !errors.Is(err, syscall.EINTR) {
			return written, err
		}
		written += max(0, n)
	}
	return written, nil
}

func dial(path string, g Greeting) (*connection, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return nil, err
	}
	unix.CloseOnExec(fd)
	c := &connection{socket: socket(fd), buffer: bufio.NewWriterSize(socket(fd), bufferBytes)}
	c.sender = stream.NewSender(c.buffer)
	for {
		err = unix.Connect(fd, &unix.SockaddrUnix{Name: path})
		if !errors.Is(err, syscall.EINTR) {
			break
		}
	}
	if err == nil {
		err = json.NewEncoder(c.socket).Encode(g)
	}
	if err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

// send sends an update, and all that came before it.
func (c *connection) send(u stream.Update) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if u.Coverage != nil {
		u.Coverage.Gaps = slices.Concat(u.Coverage.Gaps, c.gaps)
	}
	return errors.Join(c.sender.Send(u), c.buffer.Flush())
}

func (c *connection) Cover(coverage hook.Coverage) error {
	return c.send(stream.Update{Coverage: &coverage})
}

func (c *connection) Append(b *profile.Block) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.sender.Append(b)
}

// maxGaps keeps errors that differ from batch to batch from piling up.
const maxGaps = 8

// addGap notes that some of a batch's columns were not read.
func (c *connection) addGap(reason string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	gap := profile.Gap{Kind: profile.Input, Reason: reason}
	if len(c.gaps) < maxGaps && !slices.Contains(c.gaps, gap) {
		c.gaps = append(c.gaps, gap)
	}
}

func (c *connection) close() { _ = unix.Close(int(c.socket)) }
