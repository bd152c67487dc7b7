package profile

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// A run can be made of parts: the shards that a Merger joins, or the schedulers of a program
// that rangeprof is attached to. This file says how each fact of theirs is added up.

// AddProgress adds the tokens and chunks that a part has gained since it was last added,
// as before. That is the zero Run for a new part.
func (r *Run) AddProgress(part, before *Run) {
	r.Tokens += part.Tokens - before.Tokens
	r.TokensPlanned += part.TokensPlanned - before.TokensPlanned
	r.ChunksDone += part.ChunksDone - before.ChunksDone
	r.ChunksPlanned += part.ChunksPlanned - before.ChunksPlanned
}

// AddCoverage does the same for what a part has seen: its devices, sites, gaps, faults and
// counts. A part's lists may only grow at the end. Sites of one name become one site.
func (r *Run) AddCoverage(part, before *Run) {
	r.addSites(part.Sites, before.Sites)
	r.addFaults(part.Faults, before.Faults)
	r.Engine.Devices = union(r.Engine.Devices, part.Engine.Devices)
	r.Gaps = union(r.Gaps, part.Gaps)
	r.NonfiniteWeights = union(r.NonfiniteWeights, part.NonfiniteWeights)
	r.ZeroWeights = union(r.ZeroWeights, part.ZeroWeights)
	r.Flushed = addCounts(r.Flushed, part.Flushed, before.Flushed)
	r.Uncomputed = addCounts(r.Uncomputed, part.Uncomputed, before.Uncomputed)
	r.WarmupTokens += part.WarmupTokens - before.WarmupTokens
	r.Reduction.Host += part.Reduction.Host - before.Reduction.Host
	r.Reduction.Device += part.Reduction.Device - before.Reduction.Device
	r.Reduction.Graphs += part.Reduction.Graphs - before.Reduction.Graphs
	r.Reduction.Checked += part.Reduction.Checked - before.Reduction.Checked
	r.Reduction.Distrusted = union(r.Reduction.Distrusted, part.Reduction.Distrusted)
}

// WithPrefix returns the run with a prefix before each name of a site or weight in its
// coverage, so that AddCoverage keeps two models apart.
func (r Run) WithPrefix(prefix string) Run {
	rename := func(name *string) {
		if *name != "" {
			*name = prefix + *name
		}
	}
	renameKeys := func(counts map[string]int64) map[string]int64 {
		renamed := map[string]int64{}
		for name, n := range counts {
			rename(&name)
			renamed[name] = n
		}
		return renamed
	}
	r.Sites = editCopy(r.Sites, func(s *Site) {
		rename(&s.Name)
		rename(&s.Role)
		rename(&s.Shares)
	})
	r.Faults = editCopy(r.Faults, func(f *Fault) { rename(&f.Site) })
	r.Gaps = editCopy(r.Gaps, func(g *Gap) { rename(&g.Site) })
	r.NonfiniteWeights = editCopy(r.NonfiniteWeights, func(w *NonfiniteWeight) { rename(&w.Name) })
	r.ZeroWeights = editCopy(r.ZeroWeights, rename)
	r.Flushed = renameKeys(r.Flushed)
	r.Uncomputed = renameKeys(r.Uncomputed)
	return r
}

// withoutParts returns the facts of a run to which no part has been added.
func withoutParts(r Run) Run {
	r.Tokens = 0
	r.TokensPlanned = 0
	r.ChunksDone = 0
	r.ChunksPlanned = 0
	r.Stopped = ""
	r.Shards = nil
	r.Sites = nil
	r.Gaps = nil
	r.Excerpts = nil
	r.Faults = nil
	r.Control = nil
	r.Unused = nil
	r.NonfiniteWeights = nil
	r.ZeroWeights = nil
	r.Flushed = nil
	r.Uncomputed = nil
	r.WarmupTokens = 0
	r.Reduction = Reduction{}
	r.Started = time.Time{}
	r.LoadSeconds = 0
	r.Seconds = 0
	r.Engine.Devices = nil
	r.Settings.Flags = withoutFlags(r.Settings.Flags, "--shard")
	return r
}

// addFile adds all the facts of a file, whose first shard is given.
func (r *Run) addFile(part *Run, shard Shard) {
	if len(r.Sites) == 0 {
		r.Unused = part.Unused
	} else if len(part.Sites) > 0 {
		used := func(weight string) bool { return !slices.Contains(part.Unused, weight) }
		r.Unused = slices.DeleteFunc(r.Unused, used)
	}
	r.AddProgress(part, &Run{})
	r.AddCoverage(part, &Run{})

	// Totals could hide what one shard lacks, so that is put into words here.
	if r.Stopped == "" {
		r.Stopped = part.unfinished()
		if r.Stopped != "" && len(part.Shards) == 1 {
			r.Stopped = fmt.Sprintf("shard %s: %s", shard, r.Stopped)
		}
	}
	if !slices.ContainsFunc(part.Sites, func(s Site) bool { return len(s.Columns) > 0 }) {
		r.Gaps = union(r.Gaps, []Gap{{Reason: fmt.Sprintf("shard %s has no column", shard)}})
	}

	r.Excerpts = append(r.Excerpts, part.Excerpts...)
	r.Control = r.Control.plus(part.Control)
	if r.Started.IsZero() || !part.Started.IsZero() && part.Started.Before(r.Started) {
		r.Started = part.Started
	}
	r.LoadSeconds += part.LoadSeconds
	r.Seconds += part.Seconds
}

// unfinished says why the run did not do all that it planned, or is "".
func (r *Run) unfinished() string {
	if r.Stopped == "" && (r.Tokens < r.TokensPlanned || r.ChunksDone < r.ChunksPlanned) {
		return "it ended early"
	}
	return r.Stopped
}

func (r *Run) siteIndex() map[string]int {
	index := make(map[string]int, len(r.Sites))
	for i := range r.Sites {
		index[r.Sites[i].Name] = i
	}
	return index
}

func (r *Run) addSites(sites, before []Site) {
	index := r.siteIndex()
	for i, site := range sites {
		if _, known := index[site.Name]; !known {
			empty := site
			empty.Products = nil
			empty.Columns = nil
			empty.Extremes = nil
			empty.Growth = nil
			index[site.Name] = len(r.Sites)
			r.Sites = append(r.Sites, empty)
		}
		sum := &r.Sites[index[site.Name]]
		was := elementOrZero(before, int32(i))
		sum.Products = addCounts(sum.Products, site.Products, was.Products)
		sum.Columns = addCounts(sum.Columns, site.Columns, was.Columns)
		for _, e := range site.Extremes {
			sum.AddExtreme(e)
		}
		for _, sample := range site.Growth {
			sum.AddSample(sample)
		}
		// A width of 0 says that the site has not run yet.
		if sum.Widths[0] == 0 || site.Widths[0] > 0 && site.Widths[0] < sum.Widths[0] {
			sum.Widths[0] = site.Widths[0]
		}
		sum.Widths[1] = max(sum.Widths[1], site.Widths[1])
	}
}

// addFaults keeps one fault for each site and cause, as a single run does.
func (r *Run) addFaults(faults, before []Fault) {
	for i, fault := range faults {
		fault.Columns -= elementOrZero(before, int32(i)).Columns
		known := slices.IndexFunc(r.Faults, fault.Repeats)
		if known < 0 {
			r.Faults = append(r.Faults, fault)
			continue
		}
		sum := &r.Faults[known]
		sum.Columns += fault.Columns
		sum.Repaired = sum.Repaired && fault.Repaired
	}
}

// plus adds the control of a later shard. Either may be nil.
func (c *Control) plus(later *Control) *Control {
	if c == nil || later == nil {
		return cmp.Or(c, later)
	}
	sum := *c
	if c.Nonfinite == 0 && (later.Nonfinite > 0 || later.Worst > c.Worst) {
		sum.Prompt = later.Prompt
		sum.Position = later.Position
	}
	sum.Tokens += later.Tokens
	sum.Differing += later.Differing
	sum.Changed += later.Changed
	sum.Nonfinite += later.Nonfinite
	sum.Worst = max(c.Worst, later.Worst)
	return &sum
}

func union[T comparable](list, more []T) []T {
	for _, v := range more {
		if !slices.Contains(list, v) {
			list = append(list, v)
		}
	}
	return list
}

// addCounts adds to sums, which may be nil, what counts have gained since before.
func addCounts[K comparable](sums, counts, before map[K]int64) map[K]int64 {
	if sums == nil && len(counts) > 0 {
		sums = map[K]int64{}
	}
	for key, n := range counts {
		sums[key] += n - before[key]
	}
	return sums
}

func editCopy[T any](list []T, edit func(*T)) []T {
	list = slices.Clone(list)
	for i := range list {
		edit(&list[i])
	}
	return list
}
