package llama

import (
	"context"
	"io"
	"time"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/llama/child"
	"github.com/rangeprof/rangeprof/hook/llama/prompt"
	"github.com/rangeprof/rangeprof/hook/stream"
	"github.com/rangeprof/rangeprof/profile"
)

// coverageEvery is how stale a killed run's counts of products may be. Sending
// them after every batch would slow a run of one token at a time.
const coverageEvery = 250 * time.Millisecond

// A Job is a run to record.
type Job struct {
	Options
	Prompts    []prompt.Prompt
	HostOnly   bool // reduce nothing on a device
	KeepTokens bool
	NoText     bool
}

// Record runs the job in a child process, and seals what it reads into w. Run
// has the facts that need no engine. Progress, if set, is told each change to
// them.
func Record(ctx context.Context, job Job, run profile.Run, w *profile.Writer, o child.Options, progress func(profile.Run)) error {
	run.Kinds = []profile.Kind{profile.Input}
	run.Prompts = make([]profile.Prompt, len(job.Prompts))
	for i, p := range job.Prompts {
		run.Prompts[i].SHA256 = p.SHA256()
		if !job.NoText {
			run.Prompts[i].Name = p.Name
		}
	}
	sealed := false
	err := recordTask.Run(ctx, job, job.Child(o), func(r io.Reader) error {
		if err := stream.Receive(r, &run, watched{w, progress}); err != nil {
			return err
		}
		sealed = true // while the child is still giving back its memory
		return w.Seal()
	})
	if sealed {
		return err
	}
	return stream.Finish(w, run, err)
}

// watched is a writer whose updates are also shown to a function.
type watched struct {
	*profile.Writer
	progress func(profile.Run)
}

func (w watched) Update(run profile.Run) error {
	if w.progress != nil {
		w.progress(run)
	}
	return w.Writer.Update(run)
}

var recordTask = child.Register("record", record)

func record(job Job, out io.Writer) error {
	began := time.Now()
	s, err := Open(job.Options, job.Prompts)
	if err != nil {
		return err
	}
	h := hook.New(hook.Options{Threads: s.Settings.Threads, HostOnly: job.HostOnly})
	if err := s.Start(h); err != nil {
		return err
	}
	sender := stream.NewSender(out)
	options := hook.RecorderOptions{KeepTokens: job.KeepTokens}
	if !job.NoText {
		options.Text = s.Model.Vocabulary().Text
	}
	r := recording{Session: s, hook: h, sender: sender, recorder: hook.NewRecorder(sender, options)}
	setup := s.setup()
	setup.Started, setup.LoadSeconds = time.Now().UTC(), time.Since(began).Seconds()
	if err := sender.Send(stream.Update{Setup: &setup}); err != nil {
		return err
	}
	return r.run()
}

func (s *Session) setup() stream.Setup {
	setup := stream.Setup{Settings: s.Settings, PromptTokens: s.PromptTokens}
	for _, d := range append(s.GPUs[:len(s.GPUs):len(s.GPUs)], ggml.CPU()) {
		name, description := d.Public()
		setup.Devices = append(setup.Devices, profile.Device{Name: name, Description: description})
	}
	return setup
}

// A recording is a session that is being recorded.
type recording struct {
	*Session
	hook     *hook.Hook
	recorder *hook.Recorder
	sender   *stream.Sender

	progress       stream.Progress
	began, covered time.Time
}

func (r *recording) run() error {
	r.began, r.progress.ChunksPlanned = time.Now(), len(r.Chunks)
	for _, c := range r.Chunks {
		r.progress.TokensPlanned += int64(c.Len())
	}
	if err := r.report(false); err != nil {
		return err
	}
	pass := Pass{Hook: r.hook, Observers: []hook.Observer{r.recorder}, After: func(b hook.Batch) error {
		r.progress.Tokens += int64(len(b.Tokens) - b.Skip)
		return r.report(false)
	}}
	for _, c := range r.Chunks {
		due := r.progress.Tokens + int64(c.Len())
		if err := r.Run(c, pass); err != nil {
			return err
		}
		r.progress.TokensPlanned -= due - r.progress.Tokens // the model ended its text early
		r.progress.ChunksDone++
	}
	return r.report(true)
}

func (r *recording) report(last bool) error {
	r.progress.Seconds = time.Since(r.began).Seconds()
	update := stream.Update{Progress: &r.progress, Last: last}
	if last || r.progress.Tokens > 0 && time.Since(r.covered) > coverageEvery {
		coverage := r.recorder.Coverage()
		update.Coverage, r.covered = &coverage, time.Now()
	}
	return r.sender.Send(update)
}
