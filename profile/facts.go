package profile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/rangeprof/rangeprof/profile/internal/arrowfile"
)

// Limits on a Run, far above any model's. Three bytes of JSON can ask for a whole
// Site, so the limit on bytes does not bound memory by itself.
const (
	maxValues    = 1 << 20 // in the JSON; a prompt has 3, and a site about 60
	maxListed    = 1 << 14 // in any list but the prompts; 94 layers of experts have 1,300 sites
	maxRoleKinds = 1 << 13 // pairs of a role and a kind, which are rows in a report
	maxExperts   = 1 << 12 // at a site; llama.cpp allows 1,024
	maxLayers    = 1 << 11 // llama.cpp allows 512
	maxPerSite   = 1 << 8  // extremes or samples of growth; a run gives a site a few dozen
	maxName      = 1 << 12 // bytes in a text that reports repeat
)

// storedRun is a Run whose lists of large elements are counted before they are decoded.
type storedRun struct {
	Run
	Shards   limited[Shard]   `json:"shards"`
	Sites    limited[Site]    `json:"sites"`
	Gaps     limited[Gap]     `json:"gaps"`
	Excerpts limited[Excerpt] `json:"excerpts"`
	Faults   limited[Fault]   `json:"faults"`

	Digest *digest `json:"digest"` // a spool has none
}

type limited[T any] []T

func (l *limited[T]) UnmarshalJSON(text []byte) error {
	var count []struct{}
	if err := json.Unmarshal(text, &count); err != nil {
		return err
	}
	if len(count) > maxListed {
		return tooMany("entries in a list", len(count), maxListed)
	}
	return json.Unmarshal(text, (*[]T)(l))
}

func tooMany(what string, n, limit int) error {
	return fmt.Errorf("it has %d %s, and the limit is %d", n, what, limit)
}

// countValues can only count too many, where a string has a comma.
func countValues(facts []byte) int { return bytes.Count(facts, []byte(",")) }

// checkSize checks the JSON of a Run against its limits without parsing it.
func checkSize(facts []byte) error {
	if len(facts) > arrowfile.MaxFooter {
		return tooMany("bytes of metadata", len(facts), arrowfile.MaxFooter)
	}
	values := countValues(facts)
	if values > maxValues {
		return tooMany("values in its metadata", values, maxValues)
	}
	return nil
}

func encodeRun(run Run) ([]byte, error) {
	// Rows that are copied from an earlier format still lack the kinds added since.
	if run.Format < 1 || run.Format > Format {
		run.Format = Format
	}
	facts, err := json.Marshal(run)
	if err != nil {
		return nil, err
	}
	return facts, checkWrittenSize(facts)
}

// encodeSealed completes a digest of the rows, and adds it to the run's JSON.
func encodeSealed(run Run, d digest) ([]byte, error) {
	facts, err := encodeRun(run)
	if err != nil {
		return nil, err
	}
	d.Facts = d.hashFacts(facts)
	member, err := json.Marshal(d)
	if err != nil {
		return nil, err
	}
	facts = fmt.Appendf(bytes.TrimSuffix(facts, []byte("}")), ",%q:%s}", digestKey, member)
	return facts, checkWrittenSize(facts)
}

func checkWrittenSize(facts []byte) error {
	if err := checkSize(facts); err != nil {
		return fmt.Errorf("%w; profile fewer prompts at a time", err)
	}
	return nil
}

// decodeRun also returns the digest, unchecked, or nil if there is none.
func decodeRun(facts []byte) (Run, *digest, error) {
	if err := checkSize(facts); err != nil {
		return Run{}, nil, err
	}
	var stored storedRun
	// A type error leaves the keys before it decoded, and a newer format may well
	// cause one, so the format's number is looked at first.
	err := json.Unmarshal(facts, &stored)
	run := stored.Run
	if run.Format > Format {
		return run, nil, fmt.Errorf("it is in profile format %d, and this rangeprof reads format %d; %s",
			run.Format, Format, useNewer)
	}
	if err == nil && run.Format < 1 {
		err = errors.New("it has no format number")
	}
	if err != nil {
		return run, nil, arrowfile.Damaged("its metadata cannot be read: %v", err)
	}
	run.Shards = stored.Shards
	run.Sites = stored.Sites
	run.Gaps = stored.Gaps
	run.Excerpts = stored.Excerpts
	run.Faults = stored.Faults
	return run, stored.Digest, nil
}

// checkLimits refuses facts that no run gives, and that a report would pay for.
// The writer asks too, so that whatever it seals can be read.
func (r *Run) checkLimits() error {
	longest := max(len(r.Model.Name), len(r.Model.File), len(r.Model.Quantization))
	for _, e := range r.Excerpts {
		longest = max(longest, len(e.Text))
	}
	listed := max(len(r.Shards), len(r.Sites), len(r.Gaps), len(r.Excerpts), len(r.Faults),
		len(r.Engine.Devices), len(r.Engine.Env), len(r.Settings.Flags), len(r.Settings.Further))
	rows := map[[2]string]bool{}
	for i := range r.Sites {
		s := &r.Sites[i]
		switch {
		case s.Layer < None || s.Layer >= maxLayers:
			return fmt.Errorf("its site %.80q is in layer %d, and the limit is %d layers", s.Name, s.Layer, maxLayers)
		case s.Experts < 0 || s.Experts > maxExperts:
			return fmt.Errorf("its site %.80q has %d experts, and the limit is %d", s.Name, s.Experts, maxExperts)
		case len(s.Extremes)+len(s.Growth) > maxPerSite:
			return tooMany("extremes and samples at one site", len(s.Extremes)+len(s.Growth), maxPerSite)
		}
		longest = max(longest, len(s.Name), len(s.Role), len(s.Op), len(s.WeightType))
		listed = max(listed, len(s.Products))
		for kind := range s.Columns {
			if !slices.Contains(Kinds, kind) {
				return fmt.Errorf("it has columns of the unknown kind %.80q; %s", kind, useNewer)
			}
			rows[[2]string{s.Role, string(kind)}] = true
		}
	}
	switch {
	case listed > maxListed:
		return tooMany("entries in a list", listed, maxListed)
	case len(rows) > maxRoleKinds:
		return tooMany("pairs of a role and a kind", len(rows), maxRoleKinds)
	case longest > maxName:
		return tooMany("bytes in a name", longest, maxName)
	}
	return nil
}
