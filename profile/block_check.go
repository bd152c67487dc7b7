package profile

import (
	"errors"
	"fmt"
	"math"
	"slices"
)

// A block that failed one of these checks would make a whole profile unreadable.

func (b *Block) checkNames(sites int) error {
	if b.Site < 0 || b.Site >= sites || !slices.Contains(Kinds, b.Kind) || !slices.Contains(Phases, b.Phase) {
		return fmt.Errorf("a block has an unknown site (%d), kind (%q) or phase (%q)", b.Site, b.Kind, b.Phase)
	}
	return nil
}

func (b *Block) checkLengths() error {
	for f := range schema {
		spec := &schema[f]
		if !spec.perRow() {
			continue
		}
		values := spec.getRows(b)
		leftOut := values == nil && spec.mayBeNil
		if !leftOut && len(values) != b.Len() {
			return errors.New("a block's slices differ in length")
		}
	}
	return nil
}

// checkValues refuses what max_abs and nonfinite cannot be.
func checkValues(maxAbs []float32, nonfinite []int32) error {
	for _, v := range maxAbs {
		if !(v >= 0 && v <= math.MaxFloat32) {
			return fmt.Errorf("a max_abs is %v, which is no finite magnitude", v)
		}
	}
	for _, n := range nonfinite {
		if n < 0 {
			return errors.New("a nonfinite count is null or negative")
		}
	}
	return nil
}
