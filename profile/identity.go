package profile

import (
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
