package profile

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// machineFlags are the flags, each with one value, in which shards may differ.
var machineFlags = []string{"-t", "-ts", "--rpc", "--shard"}

// sameRun returns how b differs from a in what the shards of a run share.
func sameRun(a, b *Run) error {
	shardA := a.shards()[0]
	shardB := b.shards()[0]
	differ := func(what string, x, y any) error { return fmt.Errorf("it has another %s (%v, not %v)", what, y, x) }
	switch {
	case a.Model.Fingerprint != b.Model.Fingerprint || a.Model.Name != b.Model.Name:
		return differ("model", describeModel(a.Model), describeModel(b.Model))
	case !slices.Equal(a.Model.Adapters, b.Model.Adapters):
		return differ("set of adapters", fmt.Sprintf("%.12s", a.Model.Adapters), fmt.Sprintf("%.12s", b.Model.Adapters))
	case a.Model.Projector != b.Model.Projector:
		return differ("projector", fmt.Sprintf("%.12s", a.Model.Projector), fmt.Sprintf("%.12s", b.Model.Projector))
	case !sameImages(a, b):
		return errors.New("it has other images, or has them in another order")
	case !samePrompts(a, b):
		return errors.New("it has another corpus: the prompts, or their order, differ")
	case !sameChats(a, b):
		return errors.New(otherChats)
	case a.Engine.Hash != b.Engine.Hash || a.Engine.Build != b.Engine.Build:
		return differ("engine", describeEngine(a.Engine), describeEngine(b.Engine))
	case !maps.Equal(a.Engine.Env, b.Engine.Env):
		return differ("environment for its engine", a.Engine.Env, b.Engine.Env)
	case !slices.Equal(deviceNames(a), deviceNames(b)):
		return differ("set of devices", deviceNames(a), deviceNames(b))
	case shardA.Of != shardB.Of:
		return differ("number of shards", shardA.Of, shardB.Of)
	case a.Settings.Context != b.Settings.Context:
		return differ("chunking", fmt.Sprint("-c ", a.Settings.Context), fmt.Sprint("-c ", b.Settings.Context))
	case shardA.Plan != shardB.Plan:
		return errors.New("it has another chunking; its -ub or -np may differ")
	case a.Settings.Fitted != b.Settings.Fitted:
		return fmt.Errorf("it was fitted to its GPUs in another way (%q, not %q); give every shard the same -ngl",
			b.Settings.Fitted, a.Settings.Fitted)
	case !slices.Equal(sharedFlags(a), sharedFlags(b)):
		return differ("set of flags", sharedFlags(a), sharedFlags(b))
	}
	// Whatever else a profile says, now or in a later version, has to agree.
	x := reflect.ValueOf(sharedFacts(*a))
	y := reflect.ValueOf(sharedFacts(*b))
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

// sharedFacts leaves out what belongs to one machine. That includes the width
// of a batch, which by default depends on its memory.
func sharedFacts(r Run) Run {
	r = withoutParts(r)
	r.Model.File = ""
	r.Prompts = nil
	r.Images = nil
	r.Settings.Batch = 0
	r.Settings.Ubatch = 0
	r.Settings.Parallel = 0
	r.Settings.Threads = 0
	r.Settings.Flags = nil
	return r
}

// sameSites returns how a site of part differs from the one of that name in r.
func sameSites(r, part *Run) error {
	index := r.siteIndex()
	for _, b := range part.Sites {
		i, known := index[b.Name]
		if !known {
			continue
		}
		a := &r.Sites[i]
		sameWeight := a.WeightType == b.WeightType && slices.Equal(a.Shape, b.Shape)
		if a.Role != b.Role || a.Layer != b.Layer || a.Op != b.Op || !sameWeight {
			return fmt.Errorf("its site %s is another operation, or has another weight", b.Name)
		}
	}
	return nil
}
