//go:build cgo

package child

import (
	"bufio"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"
)

// ErrInterrupted is the error of a task whose context was cancelled.
var ErrInterrupted = errors.New("interrupted")

// Options set up a child.
type Options struct {
	Log io.Writer // if set, gets the engine's log as it is written
	Env []string  // NAME=VALUE settings besides the parent's own
	// Notice, if set, gets each line that the task gives to [Notify].
	Notice func(line string)
	// Files are shared with the child, where [File] returns them.
	Files []*os.File
}

// Run runs the task in a child, and gives what it writes to receive. The child
// is gone when Run returns. If the child is killed, receive still gets all that
// it wrote. A child that fails gives a *Failure.
func (t Task[Request]) Run(ctx context.Context, request Request, o Options, receive func(io.Reader) error) error {
	p, err := start(ctx, t.name, o)
	if err != nil {
		if ctx.Err() != nil {
			return ErrInterrupted
		}
		return fmt.Errorf("cannot start the engine's process: %w", err)
	}
	defer p.output.Close()
	defer p.message.Close()
	defer p.notices.Close()
	var relay sync.WaitGroup
	var culprit string
	relay.Go(func() { culprit = relayNotices(p.notices, o.Notice) })
	// If this fails the child has died, and how it died says more.
	go func() { _ = gob.NewEncoder(p.input).Encode(request) }()

	err = receive(p.output)
	truncated := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
	if err != nil && !truncated {
		_ = p.Process.Kill()
	}
	var failed taskError
	_ = gob.NewDecoder(p.message).Decode(&failed) // a child that succeeds or crashes sends none
	exit := p.Wait()
	relay.Wait()
	switch {
	case !truncated && (err != nil || failed.Message == ""):
		return err // the output is complete, so a crash at exit loses nothing
	case ctx.Err() != nil:
		return ErrInterrupted
	}
	f := explain(failed, exit, string(p.log.data))
	if culprit != "" && f.Crash != "" {
		return &Failure{Cause: culprit + " " + f.Crash}
	}
	return f
}

// relayNotices returns when the child has ended, with what it was then giving to [Blame].
func relayNotices(from io.Reader, to func(line string)) (culprit string) {
	for lines := bufio.NewScanner(from); lines.Scan(); {
		line, isBlame := strings.CutPrefix(lines.Text(), blameMark)
		switch {
		case isBlame:
			culprit = line
		case to != nil:
			to(line)
		}
	}
	return culprit
}

type process struct {
	*exec.Cmd
	input                    io.Writer
	output, message, notices *os.File
	log                      logTail
}

func start(ctx context.Context, task string, o Options) (*process, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	p := &process{Cmd: exec.CommandContext(ctx, self), log: logTail{copyTo: o.Log}}
	// On an abort, ggml would start a debugger and Go would list its goroutines.
	p.Env = append(os.Environ(), "GGML_NO_BACKTRACE=1", "GOTRACEBACK=none", taskVariable+"="+task)
	p.Env = append(p.Env, o.Env...)
	p.Stdout = &p.log
	p.Stderr = &p.log
	p.WaitDelay = time.Second
	// Ctrl-C is for the parent, which decides what is saved.
	p.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	for _, reader := range []**os.File{&p.output, &p.message, &p.notices} {
		r, w, err := os.Pipe()
		if err != nil {
			return nil, err
		}
		defer w.Close()
		*reader = r
		p.ExtraFiles = append(p.ExtraFiles, w)
	}
	p.ExtraFiles = append(p.ExtraFiles, o.Files...)
	growPipe(p.output)
	p.input, err = p.StdinPipe()
	if err != nil {
		return nil, err
	}
	return p, p.Start()
}
