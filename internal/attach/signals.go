//go:build cgo

package attach

import (
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"syscall"
	"time"
)

// relayed are the signals that end a program or ask something of it.
var relayed = []os.Signal{
	syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2,
}

// ignored are those that this process started with ignored, as under nohup. It
// is taken before main catches any.
var ignored = slices.DeleteFunc(slices.Clone(relayed), func(s os.Signal) bool { return !signal.Ignored(s) })

// idleProcessTimeout is how long the idle process may take to die of a signal that came to both.
const idleProcessTimeout = 500 * time.Millisecond

// A relay passes on the signals that were sent to rangeprof alone.
//
// The program is in rangeprof's process group, so that the terminal and the shell
// treat it as they always do. It has therefore had what was sent to the group, such
// as Ctrl-C, and a second one would make llama-server quit at once. Go is not told
// where a signal came from. So an idle process is kept in the group: if it dies,
// the group had the signal.
type relay struct {
	signals chan os.Signal
	done    chan struct{}
	died    chan struct{} // closed when the idle process has died; nil if there is none
}

func catchSignals() *relay {
	r := &relay{signals: make(chan os.Signal, len(relayed)), done: make(chan struct{})}
	for _, s := range relayed {
		if slices.Contains(ignored, s) {
			signal.Ignore(s) // so that the program inherits that
		} else {
			signal.Notify(r.signals, s)
		}
	}
	r.startIdleProcess()
	return r
}

func (r *relay) startIdleProcess() {
	r.died = nil
	idle := exec.Command("/bin/sh", "-c", "ulimit -c 0; read -r line")
	input, err := idle.StdinPipe()
	if err != nil || idle.Start() != nil {
		return // every signal is then passed on
	}
	died := make(chan struct{})
	r.died = died
	go func() {
		_ = idle.Wait() // any end will do
		close(died)
	}()
	go func() {
		select {
		case <-r.done:
			input.Close()
		case <-died:
		}
	}()
}

func (r *relay) forwardTo(program *os.Process) {
	for {
		select {
		case <-r.done:
			return
		case s := <-r.signals:
			select {
			case <-r.died:
				r.startIdleProcess()
				r.dropRepeats(s)
			case <-time.After(idleProcessTimeout):
				_ = program.Signal(s) // it may have ended
			}
		}
	}
}

// dropRepeats is for timeout(1), which signals its child and then the group. Any
// other signal that has come meanwhile goes back in the queue.
func (r *relay) dropRepeats(of os.Signal) {
	for range len(r.signals) {
		s := <-r.signals
		if s != of {
			select {
			case r.signals <- s:
			default: // it is full, and signal.Notify would drop this too
			}
		}
	}
}

func (r *relay) stop() {
	signal.Stop(r.signals)
	close(r.done)
}
