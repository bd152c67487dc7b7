//go:build cgo

package attach

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rangeprof/rangeprof/internal/attach/inside"
	"github.com/rangeprof/rangeprof/internal/stream"
	"github.com/rangeprof/rangeprof/profile"
)

// A pool joins the recordings of all of a program's schedulers into one profile.
// It adds what has changed in each, and keeps nothing of one that has ended.
type pool struct {
	job        Job
	out        *profile.Writer
	launched   time.Time
	describing sync.WaitGroup

	mu        sync.Mutex
	run       profile.Run
	sites     map[string]pooledSite
	bases     []string // the libraries whose graphs were watched
	model     string   // the file that run.Model describes
	judgeable bool     // some column is not a warm-up's
	worked    bool     // some column cannot be a warm-up's that went unrecognized
	trouble   string   // the first reason for stop, in full
	err       error

	// Readers need chunks in order, so the pool counts its own. A new one starts
	// whenever a block is of another batch than the one before.
	chunk int32
	last  batchOf
}

type pooledSite struct {
	index int
	model string // its file, or empty
}

type batchOf struct {
	source *source
	chunk  int32
}

func newPool(job Job, run profile.Run) *pool {
	run.Program = &profile.Program{Name: filepath.Base(job.Command.Path), Every: job.Every}
	run.Model.Name = run.Program.Name
	run.Kinds = slices.DeleteFunc(slices.Clone(profile.Kinds), func(k profile.Kind) bool {
		return k != profile.Input && !slices.Contains(job.Kinds, k)
	})
	if job.Every > 1 {
		run.Stopped = fmt.Sprintf("only one batch in %d was watched", job.Every)
	}
	return &pool{job: job, launched: time.Now(), run: run, sites: map[string]pooledSite{}, chunk: -1}
}

// stop makes the profile partial.
func (p *pool) stop(reason string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.trouble, p.run.Stopped = cmp.Or(p.trouble, reason), cmp.Or(p.run.Stopped, stream.PublicReason(reason))
}

// fail notes that the profile cannot be written.
func (p *pool) fail(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.err = cmp.Or(p.err, err)
}

// A source is one scheduler's [stream.Output].
type source struct {
	*pool
	model  string
	blind  bool        // it is llama.cpp's, and with no model its warm-ups cannot be told
	prefix string      // of its sites' names
	sites  []int       // the pool's index for each of its own
	added  profile.Run // its facts as they were last added
}

func (p *pool) join(g inside.Greeting) *source {
	p.mu.Lock()
	defer p.mu.Unlock()
	run := &p.run
	if !slices.Contains(p.bases, g.Base) {
		p.bases = append(p.bases, g.Base)
	}
	if g.First {
		run.Program.Processes++
	}
	for _, d := range g.Devices {
		if !slices.Contains(run.Engine.Devices, d) {
			run.Engine.Devices = append(run.Engine.Devices, d)
		}
	}
	switch name := filepath.Base(g.Model); {
	case run.Started.IsZero():
		run.Started, run.LoadSeconds, p.model = time.Now().UTC(), time.Since(p.launched).Seconds(), g.Model
		p.describing.Go(func() { p.describe(g) }) // hashing takes a while, and the program would wait
	case g.Model != "" && g.Model != p.model && !slices.Contains(run.Program.Models, name):
		run.Program.Models = append(run.Program.Models, name)
	}
	return &source{pool: p, model: g.Model, blind: g.Model == "" && strings.HasPrefix(filepath.Base(g.Library), "libllama")}
}

func (p *pool) describe(g inside.Greeting) {
	engine, model := p.job.Describe(g.Library, g.Model)
	p.mu.Lock()
	defer p.mu.Unlock()
	engine.Devices, model.Name = p.run.Engine.Devices, cmp.Or(model.Name, p.run.Model.Name)
	p.run.Engine, p.run.Model = engine, model
}

func (s *source) Append(b *profile.Block) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if batch := (batchOf{s, b.Chunk}); batch != s.last {
		s.last, s.chunk = batch, s.chunk+1
	}
	b.Site, b.Chunk = s.sites[b.Site], s.chunk
	if b.Kind == profile.Input && b.Phase != profile.PhaseWarmup {
		s.judgeable, s.worked = true, s.worked || !s.blind
	}
	return s.out.Append(b)
}

func (s *source) Update(now profile.Run) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	run, was := &s.run, &s.added
	if now.ChunksDone > was.ChunksDone {
		run.Seconds = time.Since(run.Started).Seconds()
	}
	s.worked = s.worked || now.Tokens > inside.MostWarmupTokens
	run.Tokens += now.Tokens - was.Tokens
	run.ChunksDone += now.ChunksDone - was.ChunksDone
	run.ChunksPlanned += now.ChunksPlanned - was.ChunksPlanned
	run.TokensPlanned = run.Tokens
	if len(now.Sites) > 0 && (len(was.Sites) == 0 || &now.Sites[0] != &was.Sites[0]) || len(now.Gaps) > len(was.Gaps) { // there is new coverage
		s.addSites(now.Sites)
		s.addFaults(now.Faults)
		s.addRest(&now)
	}
	s.added = now
	return s.out.Update(*run)
}

// clashes reports whether a site's name is taken by a site of another model.
func (s *source) clashes(site profile.Site) bool {
	known, ok := s.pool.sites[s.prefix+site.Name]
	if !ok {
		return false
	}
	other := &s.run.Sites[known.index]
	return known.model != s.model && known.model != "" && s.model != "" ||
		other.WeightType != site.WeightType || !slices.Equal(other.Shape, site.Shape)
}

func (s *source) named(name string) string {
	if name == "" {
		return ""
	}
	return s.prefix + name
}

func (s *source) addSites(sites []profile.Site) {
	for n := 2; len(s.sites) == 0 && slices.ContainsFunc(sites, s.clashes); n++ {
		s.prefix = fmt.Sprintf("model%d.", n)
	}
	for _, site := range sites[len(s.sites):] {
		site.Name, site.Role, site.Shares = s.named(site.Name), s.named(site.Role), s.named(site.Shares)
		if _, ok := s.pool.sites[site.Name]; !ok {
			site.Products = map[string]int64{}
			s.pool.sites[site.Name], s.run.Sites = pooledSite{len(s.run.Sites), s.model}, append(s.run.Sites, site)
		}
		s.sites = append(s.sites, s.pool.sites[site.Name].index)
	}
	for i, site := range sites {
		pooled := &s.run.Sites[s.sites[i]]
		for device, n := range site.Products {
			if i < len(s.added.Sites) {
				n -= s.added.Sites[i].Products[device]
			}
			pooled.Products[device] += n
		}
		if least := site.Widths[0]; least > 0 {
			pooled.Widths = [2]int{min(cmp.Or(pooled.Widths[0], least), least), max(pooled.Widths[1], site.Widths[1])}
		}
	}
}

func (s *source) addFaults(faults []profile.Fault) {
	for i, f := range faults {
		if f.Site = s.named(f.Site); i < len(s.added.Faults) {
			f.Columns -= s.added.Faults[i].Columns
		}
		if known := slices.IndexFunc(s.run.Faults, f.Repeats); known >= 0 {
			s.run.Faults[known].Columns += f.Columns
			continue
		}
		if s.run.Faults = append(s.run.Faults, f); len(s.run.Faults) == 1 {
			s.job.Fault(f)
		}
	}
}

func (s *source) addRest(now *profile.Run) {
	run, was := &s.run, &s.added
	for _, gap := range now.Gaps {
		if gap.Site = s.named(gap.Site); !slices.Contains(run.Gaps, gap) {
			run.Gaps = append(run.Gaps, gap)
		}
	}
	for _, weight := range now.NonfiniteWeights {
		if weight.Name = s.named(weight.Name); !slices.Contains(run.NonfiniteWeights, weight) {
			run.NonfiniteWeights = append(run.NonfiniteWeights, weight)
		}
	}
	for _, name := range now.ZeroWeights {
		if name = s.named(name); !slices.Contains(run.ZeroWeights, name) {
			run.ZeroWeights = append(run.ZeroWeights, name)
		}
	}
	for site, tokens := range now.Uncomputed {
		if run.Uncomputed == nil {
			run.Uncomputed = map[string]int64{}
		}
		run.Uncomputed[s.named(site)] += tokens - was.Uncomputed[site]
	}
	run.WarmupTokens += now.WarmupTokens - was.WarmupTokens
	run.Reduction.Host += now.Reduction.Host - was.Reduction.Host
	run.Reduction.Device += now.Reduction.Device - was.Reduction.Device
	run.Reduction.Checked += now.Reduction.Checked - was.Reduction.Checked
	for _, device := range now.Reduction.Distrusted {
		if !slices.Contains(run.Reduction.Distrusted, device) {
			run.Reduction.Distrusted = append(run.Reduction.Distrusted, device)
		}
	}
}
