//go:build cgo

package child

import (
	"errors"
	"fmt"
	"io"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
)

// A Failure is a child that did not finish its task.
type Failure struct {
	Cause string
	// Log is the end of the engine's log, if the engine had a part in it.
	Log []string
	// Crash says how a child died that gave no error of its own, as in "crashed (SIGSEGV)".
	Crash string
}

func (f *Failure) Error() string { return f.Cause }

const (
	tailBytes = 64 << 10
	tailLines = 10
)

// A logTail keeps the end of what is written to it.
type logTail struct {
	data   []byte
	copyTo io.Writer
}

func (t *logTail) Write(p []byte) (int, error) {
	t.data = append(t.data, p...)
	if len(t.data) > 2*tailBytes {
		t.data = slices.Delete(t.data, 0, len(t.data)-tailBytes)
	}
	if t.copyTo != nil {
		_, _ = t.copyTo.Write(p) // a closed stderr must not end the run
	}
	return len(p), nil
}

var (
	// goCrash matches where Go's runtime takes over from the engine's log.
	goCrash = regexp.MustCompile(`(?m)^(SIG[A-Z]+: .*|fatal error: .*|panic: .*)`)
	// abortReason matches what ggml_abort and an uncaught exception print.
	abortReason = regexp.MustCompile(`(?m)[\w.-]+\.(?:c|cpp|cu|cuh|h|m):\d+: .*|what\(\): .*`)
	// errorReasons match how libllama logs why it returns an error, the likeliest
	// to be the root cause first.
	errorReasons = []*regexp.Regexp{
		regexp.MustCompile(
			`(?m)(?:error loading model|failed to initialize the context|failed to apply lora adapter): (.*)`),
		regexp.MustCompile(`(?m)^llama_init_from_model: (.*(?:requires|not|cannot).*)`),
		regexp.MustCompile(`(?m)^\w+: (.*(?:failed to allocate|could not reserve).*)`),
	}
)

// explain makes one message of a child's own error, its exit status and its log.
func explain(failed taskError, exit error, log string) *Failure {
	message := failed.Message
	if message != "" && !failed.ReasonInLog {
		return &Failure{Cause: message}
	}
	how := describeExit(exit)
	if at := goCrash.FindStringIndex(log); at != nil {
		how = log[at[0]:at[1]]
		log = log[:at[0]]
	}
	lines := strings.FieldsFunc(log, func(r rune) bool { return r == '\n' })
	f := &Failure{Cause: message, Log: lines[max(0, len(lines)-tailLines):]}
	if message != "" {
		f.Cause += errorReason(log)
		return f
	}
	f.Crash = fmt.Sprintf("crashed (%s)", how)
	if reasons := abortReason.FindAllString(strings.Join(f.Log, "\n"), -1); reasons != nil {
		f.Crash = "aborted: " + reasons[len(reasons)-1]
	}
	f.Cause = "the engine " + f.Crash
	return f
}

func errorReason(log string) string {
	for _, pattern := range errorReasons {
		if all := pattern.FindAllStringSubmatch(log, -1); all != nil {
			reason := all[len(all)-1][1]
			switch {
			case strings.Contains(reason, "allocate"):
				reason += "; lower -ngl, -c or -ub"
			case strings.Contains(reason, "unknown"):
				reason += "; run `rangeprof engine install latest`, or name a newer llama.cpp with --llama"
			}
			return ": " + reason
		}
	}
	return ""
}

func describeExit(exit error) string {
	if exit == nil {
		return "it exited with no error message"
	}
	if e, ok := errors.AsType[*exec.ExitError](exit); ok {
		if status, ok := e.Sys().(syscall.WaitStatus); ok && status.Signal() == syscall.SIGKILL {
			return "it was killed, perhaps for lack of memory"
		}
	}
	return exit.Error()
}
