// Package survey tests a WebGPU adapter's arithmetic, here or in a browser.
//
// Kernels whose rounding is pinned must match their references bit for bit. What
// WGSL leaves open is observed and never fails: fusing, subnormals, and the
// error of the built-in functions. Kernels that use those functions get
// tolerances that follow from the measured errors. A NaN fails any tolerance.
package survey

import (
	"slices"

	"github.com/rangeprof/rangeprof/internal/gpu"
	"github.com/rangeprof/rangeprof/internal/survey/result"
)

// exactChecks are those that compare bits.
func exactChecks() []exactCheck {
	const tokens = 6 // a tile and a half
	return slices.Concat(
		[]exactCheck{arithmeticCheck(10000)},
		dotChecks(256, 2048, tokens), dotChecks(64, 6144, tokens), dotChecks(512, 128, tokens),
		[]exactCheck{normCheck(1000, false), normCheck(1000, true)},
		matmulChecks(),
		[]exactCheck{quantizeCheck(100)},
	)
}

// samples is how many arguments a built-in function is measured at.
const samples = 1 << 16

func measureBuiltins(d gpu.Device) (measured []result.Accuracy, err error) {
	for _, b := range builtins {
		a, err := b.measure(d, samples)
		if err != nil {
			return nil, err
		}
		measured = append(measured, a)
	}
	return measured, nil
}

func survey(d gpu.Device) (r *result.Report, err error) {
	r = &result.Report{Adapter: d.Info().String(), Software: d.Info().Software}
	if r.Accuracies, err = measureBuiltins(d); err != nil {
		return nil, err
	}
	for _, c := range behaviourTests() {
		b, err := c.observe(d)
		if err != nil {
			return nil, err
		}
		r.Behaviours = append(r.Behaviours, b)
	}
	for _, c := range allChecks(boundsOf(r.Accuracies)) {
		checked, err := c.evaluate(d)
		if err != nil {
			return nil, err
		}
		r.Checks = append(r.Checks, checked)
	}
	return r, nil
}

func allChecks(bounds errorBounds) (checks []check) {
	for _, c := range exactChecks() {
		checks = append(checks, c)
	}
	return append(checks, softmaxCheck(1000, bounds), ropeCheck(64, bounds), swigluCheck(1000, bounds))
}
