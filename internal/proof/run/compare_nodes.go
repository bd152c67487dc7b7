//go:build cgo

package run

import (
	"cmp"
	"math"
	"slices"

	"github.com/rangeprof/rangeprof/internal/proof"
	"github.com/rangeprof/rangeprof/internal/proof/measure"
)

// A packRun is a pack as both sides have run it.
type packRun struct {
	steps     []step
	positions int
	kl        float64 // summed over the positions, or +Inf if one is not finite
	differs   bool
	agreeing  int // steps, before the first whose logits differ
	// replayedKL is kl in a replay that has changed neither side, once there has been one.
	replayedKL *float64
}

func (c *packRun) add(p measure.Position) {
	c.positions++
	c.differs = c.differs || !p.Identical
	if p.Finite && p.BaseFinite {
		c.kl += p.KL
	} else {
		c.kl = math.Inf(1)
	}
}

// nodeErrors replays the packs whose logits differ, the furthest apart first, until the error
// jumps in one. Where no verdict depends on it, the first is enough.
func (a *sideA) nodeErrors(decides bool) (*proof.NodeErrors, error) {
	packs := slices.SortedStableFunc(slices.Values(a.differing), func(x, y *packRun) int {
		return cmp.Compare(y.kl/float64(y.positions), x.kl/float64(x.positions))
	})
	if !decides {
		packs = packs[:1]
	}
	found, where, err := a.steepestOf(packs)
	if err != nil {
		return nil, err
	}
	builtUp, err := a.replayPack(where, followRoutes)
	if err != nil {
		return nil, err
	}
	for i, n := range builtUp.nodes {
		found.Nodes[i].NMSE = n.Own
	}
	if !builtUp.rerouted {
		where.replayedKL = &builtUp.logits.kl
	}
	if decides && found.FirstJump() == nil && found.Gap == "" {
		found.Gap, err = a.replayGap(packs)
	}
	return found, err
}

// steepestOf measures each node's own error. The error that builds up would not do: a healthy model
// can magnify it sixtyfold at one token, and in a late layer it hides a clamp.
func (a *sideA) steepestOf(packs []*packRun) (found *proof.NodeErrors, where *packRun, err error) {
	for _, c := range packs {
		r, err := a.replayPack(c, followResults)
		if err != nil {
			return nil, nil, err
		}
		e := r.errors()
		if e.FirstJump() != nil || e.Gap != "" {
			return e, c, nil
		}
		if found == nil || e.Steepest().Jump > found.Steepest().Jump {
			found = e
			where = c
		}
	}
	return found, where, nil
}

// leastReproduced is the share of the run's KL divergence that a replay must have too.
var leastReproduced = 0.25

// replayGap says if the replay's stops have taken the divergence away, as they do a fused kernel's
// fault. Rounding can differ by chance in one pack, so it goes on to the next before it says so.
func (a *sideA) replayGap(packs []*packRun) (string, error) {
	var inRun, inReplay float64
	for _, c := range packs {
		if c.replayedKL == nil {
			r, err := a.replayPack(c, followNothing)
			if err != nil {
				return "", err
			}
			c.replayedKL = &r.logits.kl
		}
		inRun += c.kl
		inReplay += *c.replayedKL
		if inReplay >= leastReproduced*inRun {
			return "", nil
		}
	}
	return "the logits no longer differ as much when run node by node, " +
		"which points to a fused kernel or one whose result varies", nil
}
