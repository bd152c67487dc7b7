//go:build cgo

package run

import (
	"errors"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/internal/llama"
)

// A packRunner adds up what it finds in packs.
type packRunner interface {
	runPack(llama.Pack) error
	// allFinite reports whether every logit so far has been.
	allFinite() bool
	// save returns a function that undoes what is found from now on.
	save() (restore func())
}

// runPacks runs the packs until one cannot be trusted, and from there on each chunk alone.
func runPacks(r packRunner, packs []llama.Pack) (err error) {
	packing := true
	for _, pack := range packs {
		if packing && len(pack) > 1 {
			packing, err = runTogether(r, pack)
		} else {
			err = runApart(r, pack)
		}
		if err != nil {
			return err
		}
		packing = packing && r.allFinite()
	}
	return nil
}

// runTogether runs a pack. Attention multiplies the cells of other sequences by zero, which
// keeps their NaN, so after one the chunks run again alone, and only that counts.
func runTogether(r packRunner, pack llama.Pack) (trusted bool, err error) {
	forget := r.save()
	err = r.runPack(pack)
	if errors.Is(err, hook.ErrInseparable) {
		forget()
		return false, runApart(r, pack)
	}
	if err != nil || r.allFinite() {
		return true, err
	}
	recall := r.save()
	forget()
	err = runApart(r, pack)
	if r.allFinite() { // the NaN is that of a kernel for wider batches, and must not pass
		recall()
	}
	return false, err
}

func runApart(r packRunner, pack llama.Pack) error {
	for _, c := range pack {
		if err := r.runPack(llama.Pack{c}); err != nil {
			return err
		}
	}
	return nil
}
