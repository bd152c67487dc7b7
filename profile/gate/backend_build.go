package gate

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/profile"
)

// Where the backend table comes from.
const (
	SourceCommit = "f5e6915c2" // of llama.cpp, whose source it was read from
	TestedBuild  = "b9222"     // on which the CPU and Vulkan are tested

	sourceHash  = SourceCommit + "8f10330885fcb9243a93ae98d3115ab"
	sourceBuild = 12651 // llama.cpp's tag b12651 is SourceCommit
	// shortestHash is the fewest digits that git abbreviates a commit to.
	shortestHash = 7
)

// A ggmlVersion is ggml's major and minor version. The patch number orders
// nothing, since a patch release can branch from an earlier commit.
type ggmlVersion [2]int

var (
	// sourceVersion is SourceCommit's. Some 300 builds before it have the same, so
	// afterSource is the first that is sure to hold all of its changes.
	sourceVersion = ggmlVersion{1, 0}
	afterSource   = ggmlVersion{1, 1}
)

func (v ggmlVersion) String() string { return fmt.Sprintf("%d.%d", v[0], v[1]) }

func (v ggmlVersion) before(other ggmlVersion) bool { return slices.Compare(v[:], other[:]) < 0 }

// isPast reports whether the engine is known to have a change that SourceCommit
// has, as does every ggml from the given version on.
func isPast(e *profile.Engine, change ggmlVersion) bool {
	var own ggmlVersion
	if _, err := fmt.Sscanf(e.GGMLVersion, "%d.%d", &own[0], &own[1]); err == nil {
		if !own.before(change) {
			return true
		}
		// The kernels are ggml's, which can be a package apart from llama.cpp.
		if own.before(sourceVersion) {
			return false
		}
	}
	var build int
	_, err := fmt.Sscanf(e.Build, "b%d", &build)
	return err == nil && build >= sourceBuild || isSourceCommit(e.Commit) || isSourceCommit(e.GGMLCommit)
}

func isSourceCommit(commit string) bool {
	return len(commit) >= shortestHash && strings.HasPrefix(sourceHash, commit)
}
