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
	"github.com/rangeprof/rangeprof/internal/interpose"
	"github.com/rangeprof/rangeprof/internal/stream"
	"github.com/rangeprof/rangeprof/profile"
)

// A recording is the child's side of [Record].
type recording struct {
	*Session
	hook     *hook.Hook
	recorder *hook.Recorder
	inGraph  *hook.InGraph // nil if every batch runs with stops
	sender   *stream.Sender
	control  *control // nil unless it is asked for
	shards   []profile.Shard
	// observers are the recorder, and then those of the job's Extra.
	observers []hook.Observer
	done      int // how many of the Packs are recorded

	progress                          stream.Progress
	began, progressSent, coverageSent time.Time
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
		hook:    hook.New(hook.Options{Threads: s.Settings.Threads, HostOnly: job.Reduce == ReduceOnHost}),
		sender:  stream.NewSender(out),
	}
	s.Pack(job.Parallel)
	inGraph := s.reducesInGraph(job) // by the whole corpus, so that its shards agree
	if inGraph {
		interpose.MakeRoom(hook.InGraphNodes)
	}
	if job.Shard != nil {
		if err := s.takeShard(job.Shard); err != nil {
			return err
		}
		r.shards = []profile.Shard{*job.Shard}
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
		NoLogits:   !job.Control && job.Extra == nil && !slices.ContainsFunc(s.Chunks, Chunk.generates),
	}
	if !job.NoText {
		options.Text = s.Model.Vocabulary().Text
	}
	r.recorder = hook.NewRecorder(r.sender, options)
	if inGraph {
		r.startInGraph()
	}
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
	if err := r.runPacks(); err != nil || extra == nil {
		return err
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
		interpose.Allocate(ggml.Scheduler.Allocate)
		last.Control, err = r.control.run()
		if err != nil {
			return err
		}
	}
	return r.sender.Send(last)
}
