package profile

import (
	"cmp"
	"slices"
)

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
		return a.Fingerprint != b.Fingerprint
	}
	return !sameHeader(a, b) || a.Quantization != b.Quantization
}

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
	if !sameHeader(a.Model, b.Model) || a.Model.Fingerprint == b.Model.Fingerprint {
		return false
	}
	weights := map[string]*Site{}
	for i := range a.Sites {
		weights[a.Sites[i].Name] = &a.Sites[i]
	}
	retyped := a.Model.Quantization != b.Model.Quantization
	for _, site := range b.Sites {
		other := weights[site.Name]
		if other == nil || !site.HasWeight() || !other.HasWeight() {
			continue
		}
		if !slices.Equal(site.Shape, other.Shape) {
			return false
		}
		retyped = retyped || site.WeightType != other.WeightType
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
