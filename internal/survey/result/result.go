// Package result holds what a survey of an adapter found. It is apart from
// package survey so that what renders it does not link WebGPU.
package result

import (
	"fmt"
	"slices"

	"github.com/rangeprof/rangeprof/internal/proof/measure"
)

// A Report is what a survey found.
type Report struct {
	Adapter    string      `json:"adapter"` // its name, driver and API
	Software   bool        `json:"software"`
	Checks     []Check     `json:"checks"`
	Behaviours []Behaviour `json:"behaviours"`
	Accuracies []Accuracy  `json:"accuracies"`
}

// A Check is one kernel's result against its reference.
type Check struct {
	Name   string `json:"name"`
	Values int    `json:"values"`
	Wrong  int    `json:"wrong"`
	First  string `json:"first,omitempty"` // describes the first wrong value
	// Unless the check is Approximate, bits were compared and the rest are 0.
	Approximate bool   `json:"approximate"`
	Error       Figure `json:"error"`
	Tolerance   Figure `json:"tolerance"`
}

// A Behaviour is what the adapter does where WGSL gives it a choice.
type Behaviour struct {
	Name     string `json:"name"`
	Observed string `json:"observed"`
}

// An Accuracy is the largest error of a built-in function on [Low, High].
type Accuracy struct {
	Function string  `json:"function"`
	Low      float64 `json:"low"`
	High     float64 `json:"high"`
	Relative bool    `json:"relative"`
	Error    Figure  `json:"error"`
}

// A Figure is a number that is null in JSON if it is not finite.
type Figure = measure.Figure

// Failure says which checks failed. It is empty if none did.
func (r *Report) Failure() string {
	failed := slices.DeleteFunc(slices.Clone(r.Checks), func(c Check) bool { return c.Wrong == 0 })
	if len(failed) == 0 {
		return ""
	}
	return fmt.Sprintf("%d of %d checks of the adapter failed, first %q: %s",
		len(failed), len(r.Checks), failed[0].Name, failed[0].First)
}
