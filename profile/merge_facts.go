package profile

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"
)

// machineFlags are the flags, each with one value, in which shards may differ.
var machineFlags = []string{"-t", "-ts", "--rpc", "--shard"}

// sameRun returns how b differs from a in what the shards of a run share.
func sameRun(a, b *Run) error {
	sa, sb := a.shards()[0], b.shards()[0]
	differ := func(what string, x, y any) error { return fmt.Errorf("it has another %s (%v, not %v)", what, y, x) }
	switch {
	case a.Model.Fingerprint != b.Model.Fingerprint || a.Model.Name != b.Model.Name:
		return differ("model", describeModel(a.Model), describeModel(b.Model))
	case !slices.Equal(a.Model.Adapters, b.Model.Adapters):
		return differ("set of adapters", fmt.Sprintf("%.12s", a.Model.Adapters), fmt.Sprintf("%.12s", b.Model.Adapters))
	case !samePrompts(a, b):
		return errors.New("it has another corpus: the prompts, or their order, differ")
	case a.Engine.Hash != b.Engine.Hash || a.Engine.Build != b.Engine.Build:
		return differ("engine", describeEngine(a.Engine), describeEngine(b.Engine))
	case !maps.Equal(a.Engine.Env, b.Engine.Env):
		return differ("environment for its engine", a.Engine.Env, b.Engine.Env)
	case !slices.Equal(deviceNames(a), deviceNames(b)):
		return differ("set of devices", deviceNames(a), deviceNames(b))
	case sa.Of != sb.Of:
		return differ("number of shards", sa.Of, sb.Of)
	case a.Settings.Context != b.Settings.Context:
		return differ("chunking", fmt.Sprint("-c ", a.Settings.Context), fmt.Sprint("-c ", b.Settings.Context))
	case sa.Plan != sb.Plan:
		return errors.New("it has another chunking")
	case !slices.Equal(sharedFlags(a), sharedFlags(b)):
		return differ("set of flags", sharedFlags(a), sharedFlags(b))
	}
	// Whatever else a profile says, now or in a later version, has to agree.
	x, y := reflect.ValueOf(sharedFacts(*a)), reflect.ValueOf(sharedFacts(*b))
	for i := range x.NumField() {
		if !reflect.DeepEqual(x.Field(i).Interface(), y.Field(i).Interface()) {
			key, _, _ := strings.Cut(x.Type().Field(i).Tag.Get("json"), ",")
			return differ(fmt.Sprintf("%q", key), x.Field(i), y.Field(i))
		}
	}
	return nil
}

func describeModel(m Model) string {
	return fmt.Sprintf("%s %s %.19s", m.Name, m.Quantization, m.Fingerprint)
}

func describeEngine(e Engine) string { return fmt.Sprintf("%s %.12s", e.Build, e.Hash) }

func deviceNames(r *Run) (names []string) {
	for _, d := range r.Engine.Devices {
		names = append(names, d.Name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func sharedFlags(r *Run) []string { return withoutFlags(r.Settings.Flags, machineFlags...) }

func withoutFlags(args []string, flags ...string) (kept []string) {
	for i := 0; i < len(args); i++ {
		if slices.Contains(flags, args[i]) {
			i++
			continue
		}
		kept = append(kept, args[i])
	}
	return kept
}

// blankFacts returns the facts of a run that has yet to read its first token.
func blankFacts(r Run) Run {
	r.Tokens, r.TokensPlanned, r.ChunksDone, r.ChunksPlanned, r.Stopped, r.Shards = 0, 0, 0, 0, "", nil
	r.Sites, r.Gaps, r.Excerpts, r.Faults, r.Control, r.Unused = nil, nil, nil, nil, nil, nil
	r.NonfiniteWeights, r.ZeroWeights, r.Flushed = nil, nil, nil
	r.Reduction, r.Started, r.LoadSeconds, r.Seconds = Reduction{}, time.Time{}, 0, 0
	r.Engine.Devices, r.Settings.Flags = nil, withoutFlags(r.Settings.Flags, "--shard")
	return r
}

// sharedFacts leaves out what belongs to one machine. That includes the width
// of a batch, which by default depends on its memory.
func sharedFacts(r Run) Run {
	r = blankFacts(r)
	r.Model.File, r.Prompts = "", nil
	r.Settings.Batch, r.Settings.Ubatch, r.Settings.Threads, r.Settings.Flags = 0, 0, 0, nil
	return r
}

// addFacts adds the facts of a file, whose first shard is given.
func (m *Merger) addFacts(o Run, shard Shard) error {
	r := &m.Run
	if len(r.Sites) == 0 {
		r.Unused = o.Unused
	} else if len(o.Sites) > 0 {
		r.Unused = slices.DeleteFunc(r.Unused, func(weight string) bool { return !slices.Contains(o.Unused, weight) })
	}
	for _, s := range o.Sites {
		if err := m.addSite(s); err != nil {
			return err
		}
	}
	// Totals could hide what one shard lacks, so that is put into words here.
	if reason := o.unfinished(); reason != "" && r.Stopped == "" {
		if r.Stopped = reason; len(o.Shards) == 1 {
			r.Stopped = fmt.Sprintf("shard %s: %s", shard, reason)
		}
	}
	if !slices.ContainsFunc(o.Sites, func(s Site) bool { return len(s.Columns) > 0 }) {
		o.Gaps = append(o.Gaps, Gap{Reason: fmt.Sprintf("shard %s has no column", shard)})
	}
	r.Tokens, r.TokensPlanned = r.Tokens+o.Tokens, r.TokensPlanned+o.TokensPlanned
	r.ChunksDone, r.ChunksPlanned = r.ChunksDone+o.ChunksDone, r.ChunksPlanned+o.ChunksPlanned
	r.Engine.Devices, r.Gaps, r.Excerpts = union(r.Engine.Devices, o.Engine.Devices), union(r.Gaps, o.Gaps), append(r.Excerpts, o.Excerpts...)
	r.NonfiniteWeights = union(r.NonfiniteWeights, o.NonfiniteWeights)
	r.ZeroWeights = union(r.ZeroWeights, o.ZeroWeights)
	r.Flushed = addCounts(r.Flushed, o.Flushed)
	for _, f := range o.Faults {
		r.addFault(f)
	}
	r.Control = r.Control.plus(o.Control)
	r.Reduction = Reduction{
		Host: r.Reduction.Host + o.Reduction.Host, Device: r.Reduction.Device + o.Reduction.Device,
		Checked: r.Reduction.Checked + o.Reduction.Checked, Distrusted: union(r.Reduction.Distrusted, o.Reduction.Distrusted),
	}
	if r.Started.IsZero() || !o.Started.IsZero() && o.Started.Before(r.Started) {
		r.Started = o.Started
	}
	r.LoadSeconds, r.Seconds = r.LoadSeconds+o.LoadSeconds, r.Seconds+o.Seconds
	return nil
}

// unfinished says why the run did not do all that it planned, or is "".
func (r *Run) unfinished() string {
	if r.Stopped == "" && (r.Tokens < r.TokensPlanned || r.ChunksDone < r.ChunksPlanned) {
		return "it ended early"
	}
	return r.Stopped
}

func union[T comparable](list, more []T) []T {
	for _, v := range more {
		if !slices.Contains(list, v) {
			list = append(list, v)
		}
	}
	return list
}

func (m *Merger) addSite(o Site) error {
	index, known := m.sites[o.Name]
	if !known {
		m.sites[o.Name], m.Run.Sites = len(m.Run.Sites), append(m.Run.Sites, o)
		return nil
	}
	s := &m.Run.Sites[index]
	if s.Role != o.Role || s.Layer != o.Layer || s.Op != o.Op || s.WeightType != o.WeightType || !slices.Equal(s.Shape, o.Shape) {
		return fmt.Errorf("its site %s is another operation, or has another weight", o.Name)
	}
	s.Products, s.Columns = addCounts(s.Products, o.Products), addCounts(s.Columns, o.Columns)
	s.Widths = [2]int{min(cmp.Or(s.Widths[0], o.Widths[0]), cmp.Or(o.Widths[0], s.Widths[0])), max(s.Widths[1], o.Widths[1])}
	return nil
}

func addCounts[K comparable](sums, terms map[K]int64) map[K]int64 {
	if sums == nil {
		return terms
	}
	for key, n := range terms {
		sums[key] += n
	}
	return sums
}

// addFault keeps one fault for each site and cause, as a single run does.
func (r *Run) addFault(o Fault) {
	i := slices.IndexFunc(r.Faults, o.Repeats)
	if i < 0 {
		r.Faults = append(r.Faults, o)
		return
	}
	r.Faults[i].Columns += o.Columns
	r.Faults[i].Repaired = r.Faults[i].Repaired && o.Repaired
}

// plus adds the control of a later shard. Either may be nil.
func (c *Control) plus(o *Control) *Control {
	if c == nil || o == nil {
		return cmp.Or(c, o)
	}
	sum := *c
	if c.Nonfinite == 0 && (o.Nonfinite > 0 || o.Worst > c.Worst) {
		sum.Prompt, sum.Position = o.Prompt, o.Position
	}
	sum.Tokens, sum.Differing, sum.Changed = c.Tokens+o.Tokens, c.Differing+o.Differing, c.Changed+o.Changed
	sum.Nonfinite, sum.Worst = c.Nonfinite+o.Nonfinite, max(c.Worst, o.Worst)
	return &sum
}
