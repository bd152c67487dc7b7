//go:build cgo

// Package child runs tasks in a copy of the current program.
//
// ggml aborts on a failed assertion, and a driver can crash. When that happens in a
// child, the parent keeps what the task has already sent and can report the cause.
package child

import (
	"encoding/gob"
	"errors"
	"io"
	"os"
	"runtime"
	"syscall"

	"github.com/rangeprof/rangeprof/hook/ggml"
)

// taskVariable names the task in a child's environment.
const taskVariable = "RANGEPROF_CHILD"

// The descriptors that a child inherits. Its request comes on standard input,
// and standard output and error are left to the engine's log.
const (
	outputDescriptor = 3
	errorDescriptor  = 4
	noticeDescriptor = 5
)

// A taskError is what a child sends on errorDescriptor when its task fails.
type taskError struct {
	Message string
	// ReasonInLog says that llama.cpp returned the error, and gave its reason only in its log.
	ReasonInLog bool
}

// A Task is a function that can run in a child.
type Task[Request any] struct{ name string }

var tasks = map[string]func(*gob.Decoder, io.Writer) error{}

// Register makes a task of f. Call it while packages are initialized, so that
// parent and child agree. The request travels by encoding/gob.
func Register[Request any](name string, f func(Request, io.Writer) error) Task[Request] {
	tasks[name] = func(in *gob.Decoder, out io.Writer) error {
		var request Request
		if err := in.Decode(&request); err != nil {
			return err
		}
		go exitWithParent()
		return f(request, out)
	}
	return Task[Request]{name}
}

// Serve runs the task and exits, if this process is a child. A program that
// runs tasks calls it first thing.
func Serve() {
	task := tasks[os.Getenv(taskVariable)]
	if task == nil {
		return
	}
	// OpenMP keeps a team for each thread that has called it, and once those
	// outnumber the cores it sleeps at every barrier, which halves a small batch's speed.
	runtime.LockOSThread()
	_ = os.Unsetenv(taskVariable)
	syscall.CloseOnExec(outputDescriptor)
	syscall.CloseOnExec(errorDescriptor)
	syscall.CloseOnExec(noticeDescriptor)
	notices = os.NewFile(noticeDescriptor, "notices")
	if err := task(gob.NewDecoder(os.Stdin), os.NewFile(outputDescriptor, "output")); err != nil {
		failed := taskError{Message: err.Error(), ReasonInLog: errors.Is(err, ggml.ErrFailed)}
		_ = gob.NewEncoder(os.NewFile(errorDescriptor, "error")).Encode(failed) // the parent may be gone
		os.Exit(1)
	}
	os.Exit(0)
}

// notices is where Notify writes. In a process that is no child, nobody listens.
var notices = io.Discard

// Notify gives a line to the parent's Options.Notice at once. The user sees little of a child's log.
func Notify(line string) {
	_, _ = io.WriteString(notices, line+"\n") // the parent may be gone
}

// blameMark starts a notice that is for [Blame], and not for the user.
const blameMark = "\x00"

// Blame names what a crash is put down to, in the engine's place, until done is called.
func Blame(culprit string) (done func()) {
	Notify(blameMark + culprit)
	return func() { Notify(blameMark) }
}

// File returns, in a child, the i'th of its Options.Files. Call it once for each.
func File(i int) *os.File { return os.NewFile(uintptr(noticeDescriptor+1+i), "shared") }

// exitWithParent waits for standard input to close, which it does however the
// parent ends.
func exitWithParent() {
	_, _ = io.Copy(io.Discard, os.Stdin)
	os.Exit(1)
}
