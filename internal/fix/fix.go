//go:build cgo

package fix

import (
	"context"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/child"
	"github.com/rangeprof/rangeprof/internal/fix/plan"
	"github.com/rangeprof/rangeprof/internal/fix/rescale"
	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/outfile"
	"github.com/rangeprof/rangeprof/internal/prompt"
	"github.com/rangeprof/rangeprof/internal/stream"
	"github.com/rangeprof/rangeprof/profile"
	"github.com/rangeprof/rangeprof/profile/gate"
	"github.com/rangeprof/rangeprof/reports"
)

// planKey starts the keys of the metadata that hold the plans of a file, one for each time that it was fixed.
const planKey = "rangeprof.fix."

// The profiles, in the temporary folder.
const (
	originalProfile = "original.arrow"
	draftProfile    = "draft.arrow"
)

// A Job is a model to fix.
type Job struct {
	Model   *gguf.Model
	Options llama.Options
	Prompts []prompt.Prompt
	// Facts has those of a run that need no engine.
	Facts profile.Run
	// Policy says what is out of range.
	Policy gate.Policy
	// Out names the new file. With none, it is a dry run.
	Out      string
	TextOnly bool // no projector will be used with the new file

	Child child.Options
	// OnTokens and OnBytes, if set, are told how far a run and the writing have come.
	OnTokens, OnBytes func(done, total int64)
}

// EveryKind returns the policy that holds every tensor to f16.
func EveryKind() gate.Policy { return gate.Policy{Kinds: []profile.Kind{gate.AllKinds}} }

// A fixer does one Job.
type fixer struct {
	Job
	folder  *outfile.TempFolder
	outputs *outfile.Draft // the original's logits; it never gets a name
	draft   *rescale.Draft
	// edit, if set, may spoil the plan, for the proof to catch.
	edit func(*plan.Plan)
}

// Run fixes a model. An error means that it could not judge, and that nothing was written.
func Run(ctx context.Context, job Job) (*Result, error) {
	r, err := (&fixer{Job: job}).run(ctx)
	if err != nil && ctx.Err() != nil {
		return nil, errInterrupted
	}
	return r, err
}

var errInterrupted = errors.New("interrupted; nothing was written")

func (f *fixer) run(ctx context.Context) (*Result, error) {
	defer f.close()
	first, err := f.open()
	if err != nil {
		return nil, err
	}
	original, err := f.profile(ctx, f.Model.Files[0], first, originalProfile)
	if err != nil {
		return nil, err
	}
	r := &Result{Policy: f.Policy, Before: original.gated, DryRun: f.Out == ""}
	if err := f.mend(ctx, r, original); err != nil {
		return nil, err
	}
	if err := f.summarizeWhatIsLeft(ctx, r); err != nil {
		return nil, err
	}
	// The name comes last, so that no error or interrupt follows it.
	if err := ctx.Err(); err != nil || r.Files == nil {
		return r, err
	}
	r.Files, err = f.draft.Commit()
	return r, err
}

func (f *fixer) mend(ctx context.Context, r *Result, original profiled) error {
	if len(failures(r.Before)) == 0 || r.Before.Run.HasUnrepairedFault() {
		return nil
	}
	graphs, err := f.attempt(ctx, r, original)
	if err != nil || r.Proof == nil || r.Proof.GraphError == nil {
		return err
	}
	// Only a new file shows which nodes follow its epsilon, so a second plan knows more.
	r.Plan.NoteEpsilons(original.Graphs, graphs)
	f.draft.Discard()
	r.After = nil
	r.Proof = nil
	_, err = f.attempt(ctx, r, original)
	return err
}

// attempt plans, writes a draft and proves it. It returns the draft's graphs, if it came to that.
func (f *fixer) attempt(ctx context.Context, r *Result, original profiled) (_ []plan.Graph, err error) {
	if r.Plan, err = f.plan(original); err != nil {
		return nil, err
	}
	if r.DryRun || len(r.Plan.Changes) == 0 {
		return nil, nil
	}
	edits, err := f.edits(r)
	if err != nil {
		return nil, err
	}
	if f.draft, err = rescale.Write(ctx, f.Model, f.Out, edits, f.OnBytes); err != nil {
		return nil, err
	}
	names := f.Model.PathsOfCopy(f.Out)
	f.Facts.Model.File = filepath.Base(names[0])
	fixed, err := f.profile(ctx, f.draft.Path(), &study{Original: original.Saved}, draftProfile)
	if err != nil {
		return nil, fmt.Errorf("proving the new file: %w", err)
	}
	r.After = fixed.gated
	r.Proof = newProof(r.Plan, original, fixed)
	mendsSomething := len(without(failures(r.Before), failures(r.After))) > 0
	if r.Proof.holds() && mendsSomething {
		r.Files = names
	}
	return fixed.Graphs, nil
}

func (f *fixer) summarizeWhatIsLeft(ctx context.Context, r *Result) (err error) {
	if len(r.left()) == 0 {
		return nil
	}
	current := originalProfile
	if r.Files != nil {
		current = draftProfile
	}
	r.Current, err = reports.Summarize(ctx, []string{f.folder.Path(current)}, reports.Options{})
	return err
}

// CheckOptions refuses those with which the proof would be of another model than the new file.
func CheckOptions(o llama.Options) error {
	if len(o.Adapters) > 0 {
		return errors.New("an adapter would not fit the new file; merge it with llama-export-lora, and fix that")
	}
	for _, override := range o.Keys {
		if !strings.HasPrefix(override.Key, "tokenizer.") {
			return fmt.Errorf("--override-kv %q: the new file would not have that value, so nothing could be "+
				"proved of it; leave it out, or put it into the model with llama-quantize", override.Key)
		}
	}
	return nil
}

// open checks the options and the output before any work is done, and returns the study of the original.
func (f *fixer) open() (first *study, err error) {
	if err := CheckOptions(f.Options); err != nil {
		return nil, err
	}
	if f.folder, err = outfile.NewTempFolder(os.TempDir()); err != nil {
		return nil, err
	}
	if f.Out == "" {
		return &study{NoOutputs: true}, nil
	}
	if err := rescale.CheckOutput(f.Model, f.Out); err != nil {
		return nil, err
	}
	// The logits can take gigabytes, and the temporary folder may be in memory.
	if f.outputs, err = outfile.NewDraft(f.Out+".logits", 0o600); err != nil {
		return nil, fmt.Errorf("%s.logits: %w", f.Out, err)
	}
	free, known := f.outputs.FreeBytes()
	if !known {
		return &study{Room: math.MaxInt64}, nil
	}
	return &study{Room: free - f.Model.Size()}, nil
}

func (f *fixer) close() {
	if f.draft != nil {
		f.draft.Discard()
	}
	if f.outputs != nil {
		f.outputs.Discard()
	}
	if f.folder != nil {
		f.folder.Remove()
	}
}

// A profiled is what one run has shown of a file.
type profiled struct {
	studied
	// gated is its profile at the job's gate, and plain with every kind held to f16.
	gated, plain *gate.Assessment
}

// profile runs a file, and judges its ranges.
func (f *fixer) profile(ctx context.Context, model string, s *study, name string) (p profiled, err error) {
	path := f.folder.Path(name)
	if p.studied, err = f.record(ctx, model, s, path); err != nil {
		return p, err
	}
	saved, err := profile.Open(path)
	if err != nil {
		return p, err
	}
	defer saved.Close()
	if p.gated, err = gate.CheckPolicy(ctx, saved, &f.Policy); err != nil {
		return p, err
	}
	if len(p.gated.Shortfalls) > 0 {
		return p, fmt.Errorf("the run did not see everything, so nothing can be proved: %s", p.gated.Shortfalls[0])
	}
	p.plain, err = gate.CheckPolicy(ctx, saved, new(EveryKind()))
	return p, err
}

func (f *fixer) record(ctx context.Context, model string, s *study, path string) (result studied, err error) {
	findings, err := os.Create(f.folder.Path("findings"))
	if err != nil {
		return result, err
	}
	defer findings.Close()
	w, err := profile.Create(path, f.Facts, profile.Replace)
	if err != nil {
		return result, err
	}
	job := llama.Job{
		Options: f.Options, Prompts: f.Prompts, Kinds: profile.Kinds,
		LowestEdge: f.Policy.LowestBoundedEdge(), Extra: s,
	}
	job.Model = model
	// The proof needs both files to meet the same kernels, and the original's faults may split a batch.
	job.Parallel = 1
	o := f.Child
	o.Files = []*os.File{findingsFile: findings}
	if f.outputs != nil {
		o.Files = append(o.Files, f.outputs.File)
	}
	err = llama.Record(ctx, job, f.Facts, w, o, func(run profile.Run) {
		if f.OnTokens != nil {
			f.OnTokens(run.Tokens, run.TokensPlanned)
		}
	})
	if partial, ok := errors.AsType[*stream.PartialError](err); ok {
		return result, partial.Stopped // the profile goes with the temporary folder
	}
	if err != nil {
		return result, err
	}
	return result, gob.NewDecoder(io.NewSectionReader(findings, 0, math.MaxInt64)).Decode(&result)
}

func (f *fixer) plan(original profiled) (*plan.Plan, error) {
	run := &original.gated.Run
	p, err := plan.Make(plan.Input{
		Model: f.Model, Graphs: original.Graphs, Ranges: original.gated.Ranges, Peaks: original.Peaks,
		Limit:    func(s *profile.Site, kind profile.Kind) gate.Limit { return f.Policy.Limit(&run.Engine, s, kind) },
		Unproven: original.Unproven, HasProjector: original.HasProjector && !f.TextOnly,
	})
	if err == nil && f.edit != nil {
		f.edit(p)
	}
	return p, err
}

func newProof(p *plan.Plan, original, fixed profiled) *Proof {
	return &Proof{
		Logits: fixed.Logits, Embeddings: fixed.Embeddings,
		Regressions: slices.Concat(
			without(failures(fixed.gated), failures(original.gated)),
			without(failures(fixed.plain), failures(original.plain))),
		GraphError: p.CheckGraphs(original.Graphs, fixed.Graphs),
	}
}

// edits returns the plan as changes to the file, with a record of it for the metadata.
func (f *fixer) edits(r *Result) (e rescale.Edits, err error) {
	for _, c := range r.Plan.Changes {
		e.Changes = append(e.Changes, rescale.Change{Span: c.Span, Exponent: c.Exponent})
	}
	for _, epsilon := range r.Plan.Epsilons {
		e.Metadata = append(e.Metadata, gguf.Entry{Key: epsilon.Key, Value: epsilon.To})
	}
	record, err := json.Marshal(struct {
		Version  string `json:"rangeprof"`
		Original string `json:"original_fingerprint"`
		*plan.Plan
	}{f.Facts.Version, r.Before.Run.Model.Fingerprint, r.Plan})
	number := 1
	for slices.Contains(f.Model.Keys(), fmt.Sprint(planKey, number)) {
		number++
	}
	e.Metadata = append(e.Metadata, gguf.Entry{Key: fmt.Sprint(planKey, number), Value: string(record)})
	return e, err
}
