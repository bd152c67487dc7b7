//go:build cgo

package attach

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/rangeprof/rangeprof/internal/attach/inside"
	"github.com/rangeprof/rangeprof/internal/stream"
	"github.com/rangeprof/rangeprof/profile"
)

// A server takes the connections of the program's schedulers.
type server struct {
	listener *net.UnixListener
	pool     *pool
	work     sync.WaitGroup
	cancel   context.CancelFunc
}

// stopLine is what the server sends itself, in place of a greeting, to stop.
const stopLine = "last\n"

func serve(socket string, p *pool) (*server, error) {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	if err != nil {
		return nil, fmt.Errorf("cannot listen for the program: %w", err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	s := &server{listener: listener, pool: p, cancel: cancel}
	s.work.Go(func() {
		defer listener.Close()
		for {
			conn, err := listener.AcceptUnix()
			if err != nil {
				if !errors.Is(err, net.ErrClosed) {
					p.stop("rangeprof could not accept a connection from the program: " + err.Error())
				}
				return
			}
			s.work.Go(func() {
				defer conn.Close()
				// What has been sent by then is still read.
				defer context.AfterFunc(ctx, func() { _ = conn.CloseRead() })()
				s.receive(bufio.NewReader(conn))
			})
		}
	})
	return s, nil
}

func (s *server) receive(in *bufio.Reader) {
	line, err := in.ReadBytes('\n')
	var g inside.Greeting
	switch {
	case string(line) == stopLine:
		s.listener.Close()
		return
	case err != nil || json.Unmarshal(line, &g) != nil:
		s.pool.stop("a process ended as it began its first batch")
		return
	case g.Refusal != "":
		s.pool.stop(g.Refusal)
		return
	}
	var run profile.Run
	err = stream.Receive(in, &run, s.pool.join(g))
	switch {
	case err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF):
		s.pool.fail(err)
	case run.ChunksDone < run.ChunksPlanned || run.ChunksPlanned == 0:
		s.pool.stop("a process ended in the middle of a batch")
	}
}

// stop reads what has been sent, and reports whether a connection stayed open.
func (s *server) stop() (stayedOpen bool) {
	defer s.cancel()
	// Closing the listener now would lose connections that wait to be accepted.
	// They come in order, so this one is the last.
	if conn, err := net.Dial("unix", s.listener.Addr().String()); err == nil {
		_, _ = io.WriteString(conn, stopLine) // the timer ends the wait otherwise
		conn.Close()
	} else {
		s.listener.Close()
	}
	timer := time.AfterFunc(exitTimeout, func() {
		s.listener.Close()
		s.cancel()
	})
	s.work.Wait()
	return !timer.Stop()
}
