//go:build cgo

// Package run does the inference of [Simulate], [Verify] and [Compare], each in
// child processes. What a child had found when it died is returned with the
// error, marked as incomplete.
//
// Runs whose logits are compared go in step, one batch at a time, so only that
// batch's logits exist. The base leads, and the others are fed what it generates.
package run

import (
	"context"
	"encoding/gob"
	"io"
	"os"
	"slices"
	"time"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/child"
	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/prompt"
	"github.com/rangeprof/rangeprof/internal/proof"
	"github.com/rangeprof/rangeprof/profile"
)

// A Workload is a model, the engine that runs it, and its prompts.
type Workload struct {
	llama.Options
	Prompts []prompt.Prompt
	// Facts has those that need no engine. The run fills in the others.
	Facts proof.Facts
}

// Options are for the parent's side of a run.
type Options struct {
	child.Options
	Progress func(done, total int64) // in tokens; may be nil
}

// forEngine returns the options of a child that loads e.
func (o Options) forEngine(e llama.Engine) child.Options {
	// LLVM's OpenMP spins for 200 ms after each graph, on the very cores that the
	// other side or the reference needs next.
	if os.Getenv("KMP_BLOCKTIME") == "" {
		o.Env = slices.Concat([]string{"KMP_BLOCKTIME=1"}, o.Env)
	}
	return e.Child(o.Options)
}

// open loads the workload into this process.
func (w *Workload) open() (*llama.Session, error) {
	s, err := llama.Open(w.Options, w.Prompts)
	if err != nil {
		return nil, err
	}
	for _, d := range append(slices.Clone(s.GPUs), ggml.CPU()) {
		name, description := d.Public()
		w.Facts.Engine.Devices = append(w.Facts.Engine.Devices, profile.Device{Name: name, Description: description})
	}
	w.Facts.Prompts = profile.Tokenized(w.Facts.Prompts, s.PromptTokens, s.ChatHashes)
	return s, nil
}

// facts returns the workload's, with the settings that its session has settled on.
func (w *Workload) facts(s *llama.Session) proof.Facts {
	f := w.Facts
	f.Settings = s.Settings
	f.Settings.Flags = w.Facts.Settings.Flags
	return f
}

// newHook returns a hook for observers that read tensors on the host.
func newHook(s *llama.Session) *hook.Hook {
	return hook.New(hook.Options{Threads: s.Settings.Threads, HostOnly: true})
}

func plannedTokens(s *llama.Session) (n int64) {
	for _, c := range s.Chunks {
		n += int64(len(c.Lead) + c.Len())
	}
	return n
}

// An update is what a child sends.
type update[Result any] struct {
	Done, Total int64
	Result      *Result // so far; may be nil
	Last        bool
}

// receive runs a task, and returns the last result that it sent.
func receive[Result, Job any](
	ctx context.Context, task child.Task[Job], job Job, o child.Options, progress func(done, total int64),
) (result *Result, err error) {
	err = task.Run(ctx, job, o, func(r io.Reader) error {
		for in := gob.NewDecoder(r); ; {
			var u update[Result]
			if err := in.Decode(&u); err != nil {
				return err
			}
			if u.Result != nil {
				result = u.Result
			}
			if u.Last {
				return nil
			}
			if progress != nil {
				progress(u.Done, u.Total)
			}
		}
	})
	return result, err
}

// A reporter is the child's side of receive.
type reporter[Result any] struct {
	out         *gob.Encoder
	snapshot    func() *Result
	done, total int64
	began, due  time.Time
	finished    bool
}

func newReporter[Result any](out io.Writer, total int64, snapshot func() *Result) *reporter[Result] {
	return &reporter[Result]{out: gob.NewEncoder(out), snapshot: snapshot, total: total, began: time.Now()}
}

// advance counts tokens that have run. It sends the result so far as often as it
// can for about 1% of the time.
func (r *reporter[Result]) advance(tokens int) error {
	r.done += int64(tokens)
	u := update[Result]{Done: r.done, Total: r.total}
	now := time.Now()
	if now.Before(r.due) {
		return r.out.Encode(u)
	}
	u.Result = r.snapshot()
	err := r.out.Encode(u)
	r.due = now.Add(100 * time.Since(now))
	return err
}

// sendNow sends the result so far.
func (r *reporter[Result]) sendNow() error {
	r.due = time.Time{}
	return r.advance(0)
}

func (r *reporter[Result]) finish() error {
	r.finished = true
	return r.out.Encode(update[Result]{Result: r.snapshot(), Last: true})
}

// withProgress returns f with how far the run has come.
func (r *reporter[Result]) withProgress(f proof.Facts) proof.Facts {
	f.Tokens = r.done
	f.Seconds = time.Since(r.began).Seconds()
	f.Complete = r.finished
	return f
}
