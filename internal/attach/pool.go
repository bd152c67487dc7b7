//go:build cgo

package attach

import (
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
	run.Kinds = profile.WithInput(job.Kinds)
	if job.Every > 1 {
		run.Stopped = fmt.Sprintf("only one batch in %d was watched", job.Every)
	}
	return &pool{job: job, launched: time.Now(), run: run, sites: map[string]pooledSite{}, chunk: -1}
}

// stop makes the profile partial.
func (p *pool) stop(reason string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.trouble == "" {
		p.trouble = reason
	}
	if p.run.Stopped == "" {
		p.run.Stopped = stream.PublicReason(reason)
	}
}

// fail notes that the profile cannot be written.
func (p *pool) fail(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.err == nil {
		p.err = err
	}
}

// A source is one scheduler's [stream.CoverageOutput].
type source struct {
	*pool
	model          string
	warmupsUnknown bool   // it is llama.cpp's, and with no model its warm-ups cannot be told
	prefix         string // of its sites' names
	sites          []int  // the pool's index for each of its own

	// Its facts as they were last added.
	progress, coverage profile.Run
}

var _ stream.CoverageOutput = (*source)(nil)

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
	run.AddCoverage(&profile.Run{Engine: profile.Engine{Devices: g.Devices}}, &profile.Run{})
	name := filepath.Base(g.Model)
	switch {
	case run.Started.IsZero():
		run.Started = time.Now().UTC()
		run.LoadSeconds = time.Since(p.launched).Seconds()
		p.model = g.Model
		p.describing.Go(func() { p.describe(g) }) // hashing takes a while, and the program would wait
	case g.Model != "" && g.Model != p.model && !slices.Contains(run.Program.Models, name):
		run.Program.Models = append(run.Program.Models, name)
	}
	isLlama := strings.HasPrefix(filepath.Base(g.Library), "libllama")
	return &source{pool: p, model: g.Model, warmupsUnknown: isLlama && g.Model == ""}
}

func (p *pool) describe(g inside.Greeting) {
	engine, model := p.job.Describe(g.Library, g.Model)
	p.mu.Lock()
	defer p.mu.Unlock()
	engine.Devices = p.run.Engine.Devices
	if model.Name == "" {
		model.Name = p.run.Model.Name
	}
	p.run.Engine = engine
	p.run.Model = model
}

func (s *source) Append(b *profile.Block) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	batch := batchOf{s, b.Chunk}
	if batch != s.last {
		s.last = batch
		s.chunk++
	}
	b.Site = s.sites[b.Site]
	b.Chunk = s.chunk
	if b.Kind == profile.Input && b.Phase != profile.PhaseWarmup {
		s.judgeable = true
		if !s.warmupsUnknown {
			s.worked = true
		}
	}
	return s.out.Append(b)
}

func (s *source) Update(now profile.Run) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if now.ChunksDone > s.progress.ChunksDone {
		s.run.Seconds = time.Since(s.run.Started).Seconds()
	}
	if now.Tokens > inside.MaxWarmupTokens {
		s.worked = true
	}
	s.run.AddProgress(&now, &s.progress)
	s.run.TokensPlanned = s.run.Tokens
	s.progress = now
	return s.out.Update(s.run)
}

func (s *source) Cover(now profile.Run) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for n := 2; len(s.sites) == 0 && slices.ContainsFunc(now.Sites, s.clashes); n++ {
		s.prefix = fmt.Sprintf("model%d.", n)
	}
	now = now.WithPrefix(s.prefix)
	knownSites := len(s.run.Sites)
	hadFault := len(s.run.Faults) > 0
	s.run.AddCoverage(&now, &s.coverage)
	s.coverage = now

	for i := knownSites; i < len(s.run.Sites); i++ {
		s.pool.sites[s.run.Sites[i].Name] = pooledSite{index: i, model: s.model}
	}
	s.sites = s.sites[:0]
	for _, site := range now.Sites {
		s.sites = append(s.sites, s.pool.sites[site.Name].index)
	}
	if !hadFault && len(s.run.Faults) > 0 {
		s.job.Fault(s.run.Faults[0])
	}
}

// clashes reports whether a site's name is taken by a site of another model.
func (s *source) clashes(site profile.Site) bool {
	known, ok := s.pool.sites[s.prefix+site.Name]
	if !ok {
		return false
	}
	other := &s.run.Sites[known.index]
	otherFile := known.model != s.model && known.model != "" && s.model != ""
	return otherFile || other.WeightType != site.WeightType || !slices.Equal(other.Shape, site.Shape)
}
