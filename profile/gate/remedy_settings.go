package gate

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"

	"github.com/rangeprof/rangeprof/profile"
)

// settingRemedies has a remedy for each set of settings that some backends need. Against returns
// the settings that keep a backend off an overflow's path, or nil. The table has the rows of
// every setting, so a path that they lead to instead is among the overflows already.
func settingRemedies(how How, broken []*brokenSite, against func(overflow) []string) (list []Remedy) {
	cures := func(s *brokenSite) bool { return s.every(func(o overflow) bool { return against(o) != nil }) }
	for i := range Backends {
		own := slices.DeleteFunc(slices.Clone(broken), func(s *brokenSite) bool { return s.backend != &Backends[i] })
		var settings []string
		for _, s := range own {
			if !cures(s) {
				continue
			}
			for _, o := range s.overflows {
				settings = withSettings(settings, against(o))
			}
		}
		for _, remedy := range offer(Remedy{How: how, Settings: settings}, own, cures) {
			list = withRemedy(list, remedy)
		}
	}
	return list
}

// withSettings adds to a list of settings. Of two batch widths, the narrower stays.
func withSettings(list, more []string) []string {
	for _, setting := range more {
		i := slices.IndexFunc(list, func(s string) bool { return ubatchIn(s) > 0 && ubatchIn(setting) > 0 })
		switch {
		case i < 0:
			list = appendNew(list, setting)
		case ubatchIn(setting) < ubatchIn(list[i]):
			list[i] = setting
		}
	}
	return list
}

const ubatchFlag = "-ub %d"

// ubatchIn is 0 for any other setting.
func ubatchIn(setting string) (tokens int) {
	_, _ = fmt.Sscanf(setting, ubatchFlag, &tokens)
	return tokens
}

// withRemedy adds one backend's remedy to a list, or the backend to a remedy that is the same.
func withRemedy(list []Remedy, remedy Remedy) []Remedy {
	for i := range list {
		r := &list[i]
		curesSame := r.Partial == remedy.Partial && slices.Equal(r.Sites, remedy.Sites)
		if curesSame && slices.Equal(r.Settings, remedy.Settings) {
			r.Backends = append(r.Backends, remedy.Backends...)
			return list
		}
	}
	return append(list, remedy)
}

// flagsAgainst returns llama.cpp's flags that avoid an overflow.
func flagsAgainst(o overflow, canSplit bool) []string {
	switch {
	case o.row.Widths[0] > 1 && canSplit && decoderSite.MatchString(o.site.Name):
		return []string{fmt.Sprintf(ubatchFlag, cmp.Or(o.row.earliest, o.row.Widths[0])-1)}
	case o.row.With == flash:
		return []string{"-fa off"}
	case o.row.isCache() && o.saferCache != nil:
		return o.saferCache
	case o.row.isCache() && !o.backend.isGPU:
		// Flash attention casts an f32 cache to f16, and a GPU's matmul may.
		return []string{"-fa off", "-ctk f32", "-ctv f32"}
	}
	return nil
}

// readsWhole matches the architectures that have a head and no causal mask.
var readsWhole = regexp.MustCompile(`^(dream|llada|rnd1)|diffusion|bert`)

// decoderSite matches the sites of a model that has one stack of layers.
var decoderSite = regexp.MustCompile(`^(blk\.|output$)`)

// splitsBatches reports whether -ub narrows a run's batches. An encoder takes its input whole,
// and llama.cpp refuses an input that is longer than -ub.
func splitsBatches(run *profile.Run) bool {
	if slices.ContainsFunc(run.Slices, func(s profile.Slice) bool { return s.NonCausal }) {
		return false
	}
	hasHead := slices.ContainsFunc(run.Sites, func(s profile.Site) bool { return s.Name == "output" })
	return hasHead && !readsWhole.MatchString(run.Model.Architecture)
}

// envAgainst returns the environment variables that avoid an overflow.
func envAgainst(run *profile.Run, o overflow) []string {
	if slices.Equal(o.row.unlessEnv, cublasF32) && !isPast(&run.Engine, afterSource) {
		return nil // earlier builds may not read it
	}
	return o.row.unlessEnv
}
