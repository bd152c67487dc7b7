//go:build cgo

package run

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"path"
	"slices"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/internal/child"
	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/probe/devices"
	"github.com/rangeprof/rangeprof/internal/proof"
	"github.com/rangeprof/rangeprof/internal/proof/measure"
	"github.com/rangeprof/rangeprof/kernels"
	"github.com/rangeprof/rangeprof/profile"
)

const (
	// simulateBatch is the default width of a graph. Each context holds a batch's
	// logits twice, which for a large vocabulary is 0.6 GB at this width.
	simulateBatch = 512
	// trialsPerRound is how many narrowings run in step, each with its own cache. For more,
	// the reference is run again.
	trialsPerRound = 4
)

// A Simulation is a request to run a model with its matmuls narrowed.
type Simulation struct {
	Workload
	Narrowings []devices.Narrowing
	// Sites are patterns, as path.Match's, of the sites or roles that are narrowed.
	// The others stay f32. None means all.
	Sites          []string
	Adapter        kernels.Options
	MaxKL, MaxNMSE float64
}

// Simulate runs the reference, and each narrowing beside it.
func Simulate(ctx context.Context, job Simulation, o Options) (*proof.Simulation, error) {
	for _, pattern := range job.Sites {
		_, err := path.Match(pattern, "")
		if err != nil || pattern == "" {
			return nil, fmt.Errorf("--sites %q: give a site or a role, with * for any text, "+
				"such as blk.2.* or ffn_down", pattern)
		}
	}
	return receive[proof.Simulation](ctx, simulateTask, job, o.forEngine(job.Engine), o.Progress)
}

var simulateTask = child.Register("simulate", simulate)

type simulator struct {
	Simulation
	session  *llama.Session
	hook     *hook.Hook
	adapter  adapter
	trials   []*trial
	round    []*trial        // those that are running
	matched  map[string]bool // the patterns that some site has matched
	reporter *reporter[proof.Simulation]

	counts           struct{ matmuls, streamed int64 }
	input, got, want []float32 // kept from matmul to matmul
}

type trial struct {
	devices.Narrowing
	session *llama.Session
	logits  measure.Tally
	sites   siteTable
}

func simulate(job Simulation, out io.Writer) error {
	device, err := kernels.Open(job.Adapter)
	if err != nil {
		return err
	}
	job.Ubatch = cmp.Or(job.Ubatch, simulateBatch)
	s := &simulator{Simulation: job, matched: map[string]bool{}}
	s.adapter = adapter{Adapter: device, resident: map[rowRange]*kernels.Weights{}}
	if s.session, err = s.open(); err != nil {
		return err
	}
	s.session.Pack(s.mostSequences())
	// The contexts take turns, so one hook serves them all.
	s.hook = newHook(s.session)
	if err := s.session.Start(s.hook); err != nil {
		return err
	}
	for _, n := range job.Narrowings {
		s.trials = append(s.trials, &trial{Narrowing: n, session: s.session.Fork(s.session.Settings.Ubatch)})
	}
	rounds := slices.Collect(slices.Chunk(s.trials, trialsPerRound))
	s.reporter = newReporter(out, int64(len(rounds))*plannedTokens(s.session), s.snapshot)
	for _, trials := range rounds {
		if err := s.runRound(trials); err != nil {
			return err
		}
	}
	return s.reporter.finish()
}

// mostSequences returns how many chunks may share a batch, or 0 for as many as fill it. A scale by the
// tensor would make one prompt's result depend on another, and no logit shows an encoder's NaN.
func (s *simulator) mostSequences() int {
	byTensor := func(n devices.Narrowing) bool { return n.Scale == kernels.TensorMax }
	if slices.ContainsFunc(s.Narrowings, byTensor) || s.session.IsEncoder() {
		return 1
	}
	return s.Parallel
}

func (s *simulator) runRound(trials []*trial) error {
	for _, t := range trials {
		if err := t.session.Start(s.hook); err != nil {
			return err
		}
		defer t.session.Close()
	}
	s.round = trials
	return runPacks(s, s.session.Packs)
}

func (s *simulator) runPack(pack llama.Pack) error {
	reference := s.pass(func(n *hook.Node) { s.watchReference(n, s.round) })
	err := runBase(s.session, pack, reference, func(st step) error {
		// A whole chunk can take minutes, and with nothing to generate its first
		// graph has had every site.
		err := s.checkPatterns()
		if err != nil && !pack.Generates() {
			return err
		}
		for _, t := range s.round {
			if err := s.follow(t, st); err != nil {
				return fmt.Errorf("at %s: %w", t.Name, err)
			}
		}
		return s.reporter.advance(len(st.Tokens))
	})
	if err != nil {
		return err
	}
	return s.checkPatterns()
}

func (s *simulator) allFinite() bool {
	return !slices.ContainsFunc(s.round, func(t *trial) bool { return !t.logits.AllFinite() })
}

func (s *simulator) save() (restore func()) {
	saved := make([]trial, len(s.round))
	for i, t := range s.round {
		saved[i] = *t
		saved[i].sites = t.sites.clone()
	}
	counts := s.counts
	done := s.reporter.done
	return func() {
		for i, t := range s.round {
			*t = saved[i]
		}
		s.counts = counts
		s.reporter.done = done
	}
}

func (s *simulator) checkPatterns() error {
	if i := slices.IndexFunc(s.Sites, func(pattern string) bool { return !s.matched[pattern] }); i >= 0 {
		return fmt.Errorf("--sites %s matches no site or role of this model; a profile's report lists them", s.Sites[i])
	}
	return nil
}

func (s *simulator) follow(t *trial, st step) error {
	if err := t.session.Follow(st.Batch, st.fresh, s.pass(func(n *hook.Node) { s.watchTrial(n, t) })); err != nil {
		return err
	}
	indices := st.scored()
	for i, p := range st.compare(indices, logitsOf(t.session, indices)) {
		t.logits.Add(placeAt(st.Place(indices[i])), p)
	}
	return nil
}

func (s *simulator) pass(watch eachMatmul) llama.Pass {
	return llama.Pass{Hook: s.hook, Observers: []hook.Observer{watch}, Logits: true, SkipPooledHead: true}
}

// eachMatmul is an observer that is shown each matmul before its graph runs.
type eachMatmul func(*hook.Node)

func (f eachMatmul) Begin(g *hook.Graph) error {
	for _, n := range g.Nodes {
		if n.IsMatmul() {
			f(n)
		}
	}
	return nil
}

func (eachMatmul) End(*hook.Graph) error { return nil }

func (s *simulator) narrows(site *hook.Site) bool {
	narrows := len(s.Sites) == 0
	for _, pattern := range s.Sites {
		byName, _ := path.Match(profile.SavedName(pattern), site.Name) // Simulate has tried the pattern
		byRole, _ := path.Match(profile.SavedName(pattern), site.Role)
		if byName || byRole {
			narrows = true
			s.matched[pattern] = true
		}
	}
	return narrows
}

// replace has the node's result computed from its operands. One that cannot be read
// ends the run, since without it there is no reference.
func (s *simulator) replace(n *hook.Node, compute func(*hook.Operands) ([]float32, error)) {
	n.Watch(func() error {
		p, err := n.Operands(s.session.Weights, s.input)
		if err != nil {
			return fmt.Errorf("%s: %w", n.Label(), err)
		}
		s.input = p.Input
		result, err := compute(p)
		if err == nil {
			n.ReplaceAll(result)
		}
		return err
	})
}

// avoidSoftwareAdapter keeps the reference off a software adapter, which is the CPU too,
// and far slower than ggml's own code.
var avoidSoftwareAdapter = true

// exact returns the result in f32.
func (s *simulator) exact(p *hook.Operands) (result []float32, err error) {
	if avoidSoftwareAdapter && s.adapter.Info().Software {
		return p.Multiply(s.hook.F32())
	}
	s.want, err = s.adapter.multiply(s.want, p, kernels.Narrowing{})
	return s.want, err
}

// watchReference has the node computed in f32, and measures each trial against that.
func (s *simulator) watchReference(n *hook.Node, trials []*trial) {
	if !s.narrows(n.Site) {
		trials = nil
	}
	for _, t := range trials {
		t.sites.of(n)
	}
	s.replace(n, func(p *hook.Operands) ([]float32, error) {
		// Without flash attention, a column has a score for the cells of every sequence.
		if trials != nil && n.Batch().Sequences != nil && !n.MultipliesWeight() {
			return nil, hook.ErrInseparable
		}
		s.adapter.streamed = false
		want, err := s.exact(p)
		for i := 0; i < len(trials) && err == nil; i++ {
			err = s.measure(n, p, want, trials[i])
		}
		if err != nil {
			return nil, err
		}
		s.counts.matmuls++
		if s.adapter.streamed {
			s.counts.streamed++
		}
		return want, nil
	})
}

func (s *simulator) measure(n *hook.Node, p *hook.Operands, want []float32, t *trial) (err error) {
	if s.got, err = s.adapter.multiply(s.got, p, t.Narrowing.Narrowing); err != nil {
		return err
	}
	errs, err := matmulErrors(p, s.got, want, s.session.Settings.Threads)
	if err != nil {
		return err
	}
	t.sites.of(n).add(errs, judgeColumns(errs, s.MaxNMSE), func(column int, c *proof.Column) {
		c.Prompt, c.Position = n.Place(column)
		c.Columns = len(errs)
		describeMatmul(c, p, want, column)
	})
	return nil
}

// watchTrial has the node computed as the trial asks.
func (s *simulator) watchTrial(n *hook.Node, t *trial) {
	s.replace(n, func(p *hook.Operands) (_ []float32, err error) {
		if !s.narrows(n.Site) {
			return s.exact(p)
		}
		s.got, err = s.adapter.multiply(s.got, p, t.Narrowing.Narrowing)
		return s.got, err
	})
}

func (s *simulator) snapshot() *proof.Simulation {
	result := &proof.Simulation{
		Run: s.reporter.withProgress(s.facts(s.session)), Adapter: s.adapter.Info().String(),
		MaxKL: s.MaxKL, MaxNMSE: s.MaxNMSE, Patterns: s.Sites,
		Products: s.counts.matmuls, Streamed: s.counts.streamed,
	}
	for _, t := range s.trials {
		result.Trials = append(result.Trials, proof.Trial{
			Name: t.Name, Logits: t.logits.Logits(), Sites: t.sites.sites(),
		})
	}
	return result
}
