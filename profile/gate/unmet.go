package gate

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/rangeprof/rangeprof/profile"
)

func (c Coverage) unmet(r *profile.Ranges) (reasons []string) {
	if r.Run.Tokens < c.Tokens {
		reasons = append(reasons, fmt.Sprintf("it covers %d tokens, and the policy asks for %d",
			r.Run.Tokens, c.Tokens))
	}
	reached, all := r.Experts()
	if all > 0 && float64(reached)/float64(all) < c.Experts {
		reasons = append(reasons, fmt.Sprintf("it reaches %d of %d experts, and the policy asks for a share of %v",
			reached, all, c.Experts))
	}
	return reasons
}

// unmet asks that the device ran most of the matmuls, since one that is merely
// present proves nothing, and a few matmuls on the CPU are normal.
func (o Origin) unmet(run *profile.Run) (reasons []string) {
	isBuild := func(name string) bool { return name != "" && matches(o.Build, name) }
	names := []string{run.Engine.Build, run.Engine.Commit, run.Engine.Version, run.Engine.GGMLCommit}
	if o.Build != "" && !slices.ContainsFunc(names, isBuild) {
		reasons = append(reasons, fmt.Sprintf("it comes from the build %q, and the policy asks for %q",
			cmp.Or(names...), o.Build))
	}
	var matching, all int64
	for i := range run.Sites {
		for name, n := range run.Sites[i].Products {
			described := func(d profile.Device) bool { return d.Name == name && matches(o.Device, d.Description) }
			all += n
			if matches(o.Device, name) || slices.ContainsFunc(run.Engine.Devices, described) {
				matching += n
			}
		}
	}
	if o.Device != "" && 2*matching <= all {
		reasons = append(reasons, fmt.Sprintf(
			"%d of its %d matmuls ran on the device %q, and the policy asks for most", matching, all, o.Device))
	}
	return reasons
}

// unmet says how the run is known to be of other weights than those pinned.
func (p ModelPin) unmet(run *profile.Run) (reasons []string) {
	if !p.isSet() || !run.Model.HashedWhole() {
		return nil
	}
	if p.Fingerprint != nil && !p.Fingerprint.anyStarts(run.Model.Fingerprint) {
		reasons = append(reasons, fmt.Sprintf("its model has the fingerprint %s, and the policy asks for %s",
			shortFingerprint(run.Model.Fingerprint), p.Fingerprint.joined(" or ")))
	}
	switch {
	case !run.HasUnknownAdapters():
		if !p.Adapters.startAll(run.Model.Adapters) {
			reasons = append(reasons, fmt.Sprintf("its adapters are %s, and the policy asks for %s",
				Fingerprints(run.Model.Adapters), p.Adapters))
		}
	case len(p.Adapters) == 0:
		reasons = append(reasons, "it ran with an adapter, and the policy asks for none")
	}
	return reasons
}

// unproven says why the run cannot show that it is of the weights that are pinned.
func (p ModelPin) unproven(run *profile.Run) []string {
	if doubt := run.IdentityDoubt(); p.isSet() && doubt != "" {
		return []string{"the policy pins a model, and the profile " + doubt}
	}
	return nil
}
