//go:build cgo

package llama

import (
	"errors"
	"io"
	"runtime"
	"slices"
	"time"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/stream"
	"github.com/rangeprof/rangeprof/profile"
)

// coverageInterval is how stale a killed run's counts of matmuls may be. Sending
// them after every batch would slow a run of one token at a time.
const coverageInterval = 250 * time.Millisecond

// A recording is the child's side of [Record].
type recording struct {
	*Session
	hook     *hook.Hook
	recorder *hook.Recorder
	sender   *stream.Sender
	control  *control // nil unless it is asked for
	shards   []profile.Shard
	// observers are the recorder, and then those of the job's Extra.
	observers []hook.Observer

	progress            stream.Progress
	began, coverageSent time.Time
}

func record(job Job, out io.Writer) error {
	launched := time.Now()
	// The live heap is so small that Go would collect after every few graphs, and
	// take cores from the engine. This is never touched, so it takes no memory.
	defer runtime.KeepAlive(make([]byte, 24<<20))
	s, weights, err := openAndRead(job)
	if err != nil {
		return err
	}
	r := recording{
		Session: s,
		hook:    hook.New(hook.Options{Threads: s.Settings.Threads, HostOnly: job.HostOnly}),
		sender:  stream.NewSender(out),
	}
	if job.Shard != nil {
		if err := r.takeShard(*job.Shard); err != nil {
			return err
		}
	}
	if job.Control {
		if s.IsEncoder() && s.Chunks[0].Generate == 0 {
			return errors.New("--control compares logits, and this model is an encoder, which has none")
		}
		r.control = newControl(s)
	}
	if err := s.Start(r.hook); err != nil {
		return err
	}
	options := hook.RecorderOptions{
		Kinds:      job.Kinds,
		KeepTokens: job.KeepTokens,
		Weights:    weights,
		Repair:     !job.NoRepair,
		LowestEdge: job.LowestEdge,
	}
	if !job.NoText {
		options.Text = s.Model.Vocabulary().Text
	}
	r.recorder = hook.NewRecorder(r.sender, options)
	if err := r.begin(launched, weights); err != nil {
		return err
	}
	if err := r.runChunks(job.Extra); err != nil {
		return err
	}
	return r.end()
}

func (r *recording) runChunks(extra Extra) error {
	r.observers = []hook.Observer{r.recorder}
	if extra != nil {
		more, err := extra.Start(r.Session)
		if err != nil {
			return err
		}
		r.observers = append(r.observers, more...)
	}
	for _, c := range r.Chunks {
		if err := r.runChunk(c); err != nil {
			return err
		}
	}
	if extra == nil {
		return nil
	}
	return extra.Finish(r.hook)
}

// openAndRead is Open, and starts reading the weights. Where it can, that goes on
// while the engine loads them, so that the two share one reading of the disk.
func openAndRead(job Job) (*Session, *hook.Weights, error) {
	s, err := prepare(job.Options)
	if err != nil {
		return nil, nil, err
	}
	var weights *hook.Weights
	if s.Weights.HaveKnownTypes() {
		weights = hook.ReadWeights(s.Weights, job.threads())
	}
	if err := s.load(job.Prompts); err != nil {
		return nil, nil, err
	}
	if weights == nil {
		weights = hook.ReadWeights(s.Weights, job.threads())
	}
	return s, weights, nil
}

func (r *recording) takeShard(shard profile.Shard) error {
	corpus := make([]profile.PlannedChunk, len(r.Chunks))
	for i, c := range r.Chunks {
		id := profile.ChunkID{Prompt: c.Prompt, Chunk: c.Index}
		corpus[i] = profile.PlannedChunk{ChunkID: id, Tokens: c.Len()}
	}
	from, to, err := shard.Take(corpus)
	r.Chunks = r.Chunks[from:to]
	r.shards = []profile.Shard{shard}
	return err
}

func (r *recording) begin(launched time.Time, weights *hook.Weights) error {
	fingerprints, err := weights.Fingerprints()
	if err != nil {
		return err
	}
	r.began = time.Now()
	setup := stream.Setup{
		Settings:     r.Settings,
		PromptTokens: r.PromptTokens,
		ChatHashes:   r.ChatHashes,
		Shards:       r.shards,
		Fingerprints: fingerprints,
		Started:      r.began.UTC(),
		LoadSeconds:  r.began.Sub(launched).Seconds(),
	}
	if r.encoder != nil {
		setup.Slices = r.encoder.slices
		setup.Projector = fingerprints[len(fingerprints)-1]
		setup.Fingerprints = fingerprints[:len(fingerprints)-1]
	}
	for _, d := range append(slices.Clone(r.GPUs), ggml.CPU()) {
		name, description := d.Public()
		setup.Devices = append(setup.Devices, profile.Device{Name: name, Description: description})
	}
	r.progress.ChunksPlanned = len(r.Chunks)
	for _, c := range r.Chunks {
		r.progress.TokensPlanned += int64(c.Len())
	}
	return r.sender.Send(stream.Update{Setup: &setup, Progress: &r.progress})
}

func (r *recording) runChunk(c Chunk) error {
	planned := r.progress.Tokens + int64(c.Len())
	err := r.Run(c, Pass{
		Hook:      r.hook,
		Observers: r.observers,
		Logits:    r.control != nil,
		After:     r.afterBatch,
	})
	if err != nil {
		return err
	}
	r.progress.TokensPlanned -= planned - r.progress.Tokens // the model ended its text early
	r.progress.ChunksDone++
	if trace := r.recorder.Trace(); trace != nil {
		err = r.Run(c, Pass{Hook: r.hook, Observers: []hook.Observer{trace}})
		r.recorder.Explain(trace)
	}
	return err
}

func (r *recording) afterBatch(b hook.Batch) error {
	if r.control != nil {
		r.control.saveHooked(b)
	}
	r.progress.Tokens += int64(len(b.Tokens) - b.Skip)
	r.progress.Seconds = time.Since(r.began).Seconds()
	update := stream.Update{Progress: &r.progress}
	if time.Since(r.coverageSent) > coverageInterval {
		update.Coverage = new(r.recorder.Coverage())
		r.coverageSent = time.Now()
	}
	return r.sender.Send(update)
}

func (r *recording) end() (err error) {
	last := stream.Update{Progress: &r.progress, Coverage: new(r.recorder.Coverage()), Last: true}
	tensors := r.Files.Tensors
	if r.encoder != nil {
		tensors = slices.Concat(tensors, r.projectorFile().Tensors)
	}
	for _, t := range tensors {
		if len(t.Shape) > 1 && !r.recorder.Read(t.Name) {
			last.Unused = append(last.Unused, t.Name)
		}
	}
	if r.control != nil {
		last.Control, err = r.control.run()
		if err != nil {
			return err
		}
	}
	return r.sender.Send(last)
}
