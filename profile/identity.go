package profile

import (
	"cmp"
	"crypto/sha256"
	"slices"
	"strings"
)

// HashedWhole reports whether the fingerprint covers every byte of the model.
func (m Model) HashedWhole() bool { return len(m.Fingerprint) == 2*sha256.Size }

// HasUnknownAdapters reports whether the run multiplied by an adapter, and has the
// fingerprint of none. That is so in format 1, and in another program.
func (r *Run) HasUnknownAdapters() bool {
	isAdapter := func(s Site) bool { return strings.Contains(s.Role, ".lora_") }
	return len(r.Model.Adapters) == 0 && slices.ContainsFunc(r.Sites, isAdapter)
}

// IdentityDoubt says why the run's fingerprints do not cover all of its weights, in
// words that follow "the profile". It is empty if they do.
func (r *Run) IdentityDoubt() string {
	switch {
	case r.Model.Fingerprint == "":
		return "has no fingerprint of its model"
	case !r.Model.HashedWhole():
		return "is from an earlier rangeprof, whose fingerprint covers only samples of the model"
	case r.HasUnknownAdapters():
		return "has no fingerprint of its adapters"
	case r.Program != nil && len(r.Program.Models) > 0:
		return "is of several models, and has the fingerprint of only one"
	}
	return ""
}

// A ModelMatch says whether two profiles are of the same weights.
type ModelMatch string

// The matches, as JSON spells them.
const (
	SameModel ModelMatch = "same"
	// UnprovenModel is where nothing tells them apart, and the fingerprints would not.
	UnprovenModel ModelMatch = "unproven"
	// OtherQuantization is one name and one set of shapes, in other types.
	OtherQuantization ModelMatch = "other_quantization"
	OtherAdapters     ModelMatch = "other_adapters"
	OtherModel        ModelMatch = "other_model"
)

func matchModels(a, b *Run) ModelMatch {
	requantized := isRequantized(a, b)
	switch {
	case !requantized && modelsDiffer(a.Model, b.Model):
		return OtherModel
	case adaptersDiffer(a, b):
		return OtherAdapters
	case requantized:
		return OtherQuantization
	case cmp.Or(a.IdentityDoubt(), b.IdentityDoubt()) != "":
		return UnprovenModel
	}
	return SameModel
}

// modelsDiffer reports whether the files are known to have other bytes. A hash of
// samples says nothing beside a hash of all bytes, which leaves their headers.
func modelsDiffer(a, b Model) bool {
	switch {
	case a.Fingerprint == "" || b.Fingerprint == "":
		return false
	case a.HashedWhole() == b.HashedWhole():
		return !sameFiles(a, b)
	}
	return !sameHeader(a, b) || a.Quantization != b.Quantization
}

func sameFiles(a, b Model) bool { return a.Fingerprint == b.Fingerprint && a.Projector == b.Projector }

func sameHeader(a, b Model) bool {
	return a.Name == b.Name && a.Architecture == b.Architecture && a.Layers == b.Layers
}

func adaptersDiffer(a, b *Run) bool {
	if a.HasUnknownAdapters() || b.HasUnknownAdapters() {
		hasAny := func(r *Run) bool { return r.HasUnknownAdapters() || len(r.Model.Adapters) > 0 }
		return hasAny(a) != hasAny(b)
	}
	return !slices.Equal(slices.Sorted(slices.Values(a.Model.Adapters)), slices.Sorted(slices.Values(b.Model.Adapters)))
}

// isRequantized looks at the weights' own types too, since a file that has only
// some tensors in another type keeps its label.
func isRequantized(a, b *Run) bool {
	if !sameHeader(a.Model, b.Model) || sameFiles(a.Model, b.Model) {
		return false
	}
	index := a.siteIndex()
	retyped := a.Model.Quantization != b.Model.Quantization
	for _, site := range b.Sites {
		i, known := index[site.Name]
		if !known || !site.HasWeight() || !a.Sites[i].HasWeight() {
			continue
		}
		if !slices.Equal(site.Shape, a.Sites[i].Shape) {
			return false
		}
		retyped = retyped || site.WeightType != a.Sites[i].WeightType
	}
	return retyped
}

// IdentityDoubt says why the match is UnprovenModel.
func (d *Diff) IdentityDoubt() string {
	if doubt := d.Old.Run.IdentityDoubt(); doubt != "" {
		return "the old profile " + doubt
	}
	return "the new profile " + d.New.Run.IdentityDoubt()
}
